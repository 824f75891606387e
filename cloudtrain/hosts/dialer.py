"""Opening SSH connections along a route, and noticing when one has gone silent."""

import contextlib
import logging
import socket
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

import paramiko

from cloudtrain.errors import UnreachableError
from cloudtrain.hosts.host_keys import KnownHost
from cloudtrain.hosts.login import AskSecret, Login
from cloudtrain.hosts.ssh_config import Route

CONNECT_SECONDS = 15
_PING_AFTER = 10
_DEAD_AFTER = 45
_WINDOW = 4 << 20

# Without a handler, paramiko prints a traceback for each failed connection.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class Dialer:
    def __init__(self, route: Route, known_hosts: Path, ask: AskSecret) -> None:
        self.route = route
        self._known_hosts = known_hosts
        self.login = Login(route, ask)
        self._jump = route.jump and Dialer(route.jump, known_hosts, ask)

    def dial(self, cleanup: contextlib.ExitStack) -> paramiko.Transport:
        """A logged-in connection. All that it needs is closed with `cleanup`."""
        try:
            wire = _Wire(self._open(cleanup))
            transport = paramiko.Transport(wire, default_window_size=_WINDOW)  # type: ignore[arg-type]
            cleanup.callback(transport.close)
            known, options = (
                KnownHost(self.route, self._known_hosts),
                transport.get_security_options(),
            )
            options.key_types = known.prefer(list(options.key_types))
            # One pass over the data instead of two.
            options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
            transport.start_client(timeout=CONNECT_SECONDS * 2)
            known.check(transport.get_remote_server_key())
            self.login.enter(transport)
        except (OSError, EOFError, paramiko.SSHException) as error:
            raise UnreachableError(
                f"Can't reach {self.route}: {_cause(error)}. Check that the machine is on and that "
                "the address and port are right, then try again."
            ) from error
        threading.Thread(target=_watch, args=(transport, wire), daemon=True).start()
        return transport

    def _open(self, cleanup: contextlib.ExitStack) -> Any:
        target = self.route.host, self.route.port
        if self._jump:
            return self._jump.dial(cleanup).open_channel(
                "direct-tcpip", target, ("127.0.0.1", 0), timeout=CONNECT_SECONDS
            )
        if self.route.proxy_command:
            return _through_command(self.route.proxy_command, cleanup)
        connection = socket.create_connection(target, CONNECT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection


class _Wire:
    """A socket that remembers when it last heard anything."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self.heard = time.monotonic()

    def recv(self, size: int) -> bytes:
        data: bytes = self._inner.recv(size)
        self.heard = time.monotonic()
        return data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def _watch(transport: paramiko.Transport, wire: _Wire) -> None:
    """paramiko waits for ever on a link that stalls; closing it ends every wait."""

    def ping() -> None:
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException):
            transport.global_request("keepalive@openssh.com")

    while transport.is_active():
        transport.join(_PING_AFTER / 2)
        silence = time.monotonic() - wire.heard
        if silence > _DEAD_AFTER:
            transport.close()
        elif silence > _PING_AFTER:
            threading.Thread(target=ping, daemon=True).start()


def _through_command(command: str, cleanup: contextlib.ExitStack) -> socket.socket:
    # paramiko's own ProxyCommand needs select() on pipes, which Windows lacks.
    ours, theirs = socket.socketpair()
    process = subprocess.Popen(command, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    cleanup.callback(process.terminate)

    def forward() -> None:
        assert process.stdin
        with contextlib.suppress(OSError), process.stdin:
            while data := theirs.recv(1 << 16):
                process.stdin.write(data)
                process.stdin.flush()

    def backward() -> None:
        with contextlib.suppress(OSError), theirs:
            while data := process.stdout.read1():  # type: ignore[union-attr]
                theirs.sendall(data)
            theirs.shutdown(socket.SHUT_RDWR)

    for pump in (forward, backward):
        threading.Thread(target=pump, daemon=True).start()
    return ours


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer"
    if isinstance(error, socket.gaierror):
        return "its name is not known"
    if isinstance(error, OSError):
        return (error.strerror or str(error)).lower()
    if isinstance(error, paramiko.ChannelException):
        return "the jump host can't connect to it"
    return f"the SSH handshake failed ({str(error) or 'it hung up'})"
