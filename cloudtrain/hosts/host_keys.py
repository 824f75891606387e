"""Knowing a host by its key: recorded at first contact, refused when it changes."""

import contextlib
from pathlib import Path

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from cloudtrain.errors import CloudtrainError
from cloudtrain.hosts.ssh_config import Route


class KnownHost:
    def __init__(self, route: Route, own_file: Path) -> None:
        self._route = route
        self._own_file = own_file
        numbered = route.host if route.port == 22 else f"[{route.host}]:{route.port}"
        self._name = route.key_alias or numbered
        self._known: list[tuple[Path | None, paramiko.PKey]] = []
        if route.host_key:
            self._learn(None, f"{self._name} {route.host_key}")
        for file in [] if route.host_key else [own_file, *route.known_hosts]:
            if file.is_file():
                self._learn(file, file.read_text("utf-8", errors="replace"))

    def prefer(self, algorithms: list[str]) -> list[str]:
        """A host has several keys; ask for one that we can recognise."""
        kinds = {key.get_name() for _, key in self._known}
        return sorted(algorithms, key=lambda a: ("ssh-rsa" if "rsa" in a else a) not in kinds)

    def check(self, key: paramiko.PKey) -> None:
        if not self._known:
            self._own_file.parent.mkdir(parents=True, exist_ok=True)
            with self._own_file.open("a", encoding="utf-8") as file:
                print(self._name, key.get_name(), key.get_base64(), file=file)
        elif all(key != known for _, known in self._known):
            remedy = " and ".join(
                f'`ssh-keygen -R "{self._name}" -f "{file}"`'
                for file in dict.fromkeys(file for file, _ in self._known if file)
            )
            raise CloudtrainError(
                f"The host key of {self._route} has changed (it is now {key.fingerprint}), so "
                "this may be another machine; nothing was sent to it. "
                + (
                    f"If you expect the change, delete the old key's line, for example with "
                    f"{remedy}, and try again."
                    if remedy
                    else "Check it with `cloudtrain status`, and try from another network."
                )
            )

    def _learn(self, file: Path | None, text: str) -> None:
        for line in text.splitlines():
            names = line.partition(" ")[0].split(",")
            # One odd line in the user's file must not hide the others.
            with contextlib.suppress(InvalidHostKey, paramiko.SSHException, ValueError):
                hashed = (n for n in names if n.startswith("|1|"))
                if self._name in names or any(
                    name == paramiko.HostKeys.hash_host(self._name, name) for name in hashed
                ):
                    entry = HostKeyEntry.from_line(line)
                    self._known += [(file, entry.key)] if entry and entry.key else []
