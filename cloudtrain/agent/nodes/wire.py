"""Connections between the nodes: TLS, on which both ends must hold the run's own key."""

import contextlib
import socket
import ssl
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from cloudtrain.agent import rpc
from cloudtrain.agent.nodes.team import Team

# After so long a silence, a node counts as lost.
SILENCE = 45
_HANDSHAKE_SECONDS = 10


def context(team: Team) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT if team.rank else ssl.PROTOCOL_TLS_SERVER)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_REQUIRED
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    # A file with no name, which nothing else can open.
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(team.credentials.encode())
        tls.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    tls.load_verify_locations(cadata=team.credentials.partition("-----BEGIN PRIVATE")[0])
    return tls


def dial(team: Team, tls: ssl.SSLContext) -> socket.socket:
    """From another node to the first."""
    plain = socket.create_connection((team.members[0].address.ip, team.port), _HANDSHAKE_SECONDS)
    line = tls.wrap_socket(_prompt(plain))
    line.sendall(rpc.frame(team.rank))
    return line


def admit(plain: socket.socket, tls: ssl.SSLContext) -> tuple[int, socket.socket]:
    """With the caller's rank."""
    plain.settimeout(_HANDSHAKE_SECONDS)
    line = tls.wrap_socket(_prompt(plain), server_side=True)
    with line.makefile("rb") as stream:
        return rpc.read_frame(stream.read), line


def cut(line: socket.socket) -> None:
    """Also ends another thread's wait on it."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(line, socket.SHUT_RDWR)


def serve(service: object, line: socket.socket) -> None:
    with contextlib.suppress(OSError), line.makefile("rwb") as stream:
        rpc.answer(service, stream.read, stream, lambda name: None)


class Remote:
    """Calls the methods of a `kind` that another node serves. Raises OSError once it is lost."""

    def __init__(self, kind: type, line: socket.socket) -> None:
        self._kind = kind
        self._stream = line.makefile("rwb")
        self._turn = threading.Lock()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call, name)

    def _call(self, name: str, *arguments: object) -> object:
        request = rpc.frame((name, arguments))
        try:
            with self._turn:
                self._stream.write(request)
                self._stream.flush()
                reply = rpc.read_frame(self._stream.read)
        except EOFError:
            raise ConnectionResetError from None
        return rpc.result(reply, rpc.signature(getattr(self._kind, name))[1])


def _prompt(plain: socket.socket) -> socket.socket:
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return plain
