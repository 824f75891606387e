"""Logging in: by key file, SSH agent or password, asking the user at most once."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import paramiko
from paramiko.pkey import UnknownKeyType

from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.hosts.ssh_config import Route

PASSWORD_VARIABLE = "CLOUDTRAIN_SSH_PASSWORD"
_DEFAULT_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")

# Shows a prompt and returns the hidden answer, or None without a terminal.
AskSecret = Callable[[str], str | None]
_Credential = paramiko.PKey | str


class Login:
    def __init__(self, route: Route, ask: AskSecret) -> None:
        self._route = route
        self._ask = ask
        self._given = os.environ.get(PASSWORD_VARIABLE) if route.uses_given_password else None
        self._working: _Credential | None = None
        self._methods = {"publickey", "password"}
        self._agent_lock = threading.Lock()

    @property
    def password(self) -> str | None:
        return self._working if isinstance(self._working, str) else self._given

    def enter(self, transport: paramiko.Transport) -> None:
        password_refused = any_refused = False
        for credential in [self._working] if self._working else self._candidates():
            try:
                self._try(transport, credential)
            except paramiko.BadAuthenticationType as refusal:
                self._methods = set(refusal.allowed_types)
            except paramiko.AuthenticationException as refusal:
                if "timeout" in str(refusal):
                    raise TimeoutError from refusal
                # A host that is going down has refused nothing.
                if not (transport.is_active() or any_refused):
                    raise EOFError from refusal
                any_refused = True
                password_refused |= isinstance(credential, str)
            if transport.is_authenticated():
                self._working = credential
                return
            if not transport.is_active():
                break
        if password_refused:
            raise CloudtrainError(
                f"{self._route} refused the password. Check the user name and the password"
                + (f" in {PASSWORD_VARIABLE}." if self._given else ", and try again.")
            )
        raise CloudtrainError(
            f"{self._route} accepted none of your keys. Check the user name, and name the key in "
            "`machine.identity_file` or add it to your SSH agent"
            + (f"; or put the password in {PASSWORD_VARIABLE}." if self._takes_password() else ".")
        )

    def _try(self, transport: paramiko.Transport, credential: _Credential) -> None:
        if isinstance(credential, str):
            transport.auth_password(self._route.user, credential)
            return
        shared = isinstance(credential, paramiko.AgentKey)
        with self._agent_lock if shared else contextlib.nullcontext():
            transport.auth_publickey(self._route.user, credential)

    def _takes_password(self) -> bool:
        return not self._methods.isdisjoint({"password", "keyboard-interactive"})

    def _candidates(self) -> Iterator[_Credential]:
        # First, since a server hangs up after a few wrong keys.
        if self._given:
            yield self._given
        for key in self._keys():
            yield key
            if "publickey" not in self._methods:
                break
        prompts = [f"Password for {self._route}", *["Wrong password; try again"] * 2]
        for prompt in [] if self._given else prompts:
            if not (self._takes_password() and (typed := self._ask(prompt))):
                return
            yield typed

    def _keys(self) -> Iterator[paramiko.PKey]:
        named = self._route.identity_files
        files = named or [Path.home() / ".ssh" / name for name in _DEFAULT_KEYS]
        locked = []
        for file in filter(Path.is_file, files):
            try:
                yield _load_key(file, None)
            except (TypeError, paramiko.PasswordRequiredException):
                locked.append(file)
            except (ValueError, paramiko.SSHException, UnknownKeyType) as error:
                if named and not self._agent_keys():
                    raise UsageError(
                        f"{file} is not a private key in OpenSSH or PEM form. "
                        "Name the private key, not its .pub or .ppk file."
                    ) from error
        public = "".join(map(_public_half, files))
        for key in sorted(self._agent_keys(), key=lambda key: key.get_base64() not in public):
            if not self._route.identities_only or key.get_base64() in public:
                yield key
        for file in locked:
            if passphrase := self._ask(f"Passphrase for {file}"):
                try:
                    yield _load_key(file, passphrase)
                except (ValueError, paramiko.SSHException) as error:
                    raise CloudtrainError(f"Wrong passphrase for {file}. Try again.") from error

    def _agent_keys(self) -> tuple[paramiko.AgentKey, ...]:
        try:
            return paramiko.Agent().get_keys()
        except (OSError, paramiko.SSHException):
            return ()


def _load_key(file: Path, passphrase: str | None) -> paramiko.PKey:
    # It is annotated as text, but handed to a library that takes only bytes.
    secret: Any = passphrase.encode() if passphrase else None
    return paramiko.PKey.from_path(file, secret)


def _public_half(file: Path) -> str:
    public = file if file.suffix == ".pub" else Path(f"{file}.pub")
    return public.read_text("utf-8", errors="replace") if public.is_file() else ""
