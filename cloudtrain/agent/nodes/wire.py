"""Connections between the nodes: TLS, on which both ends must hold the run's own key."""

import contextlib
import socket
import ssl
import tempfile
from typing import TypeVar, cast

from cloudtrain.agent import rpc
from cloudtrain.agent.nodes.team import Team

T = TypeVar("T")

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


def remote(kind: type[T], line: socket.socket) -> T:
    """What another node serves. Its methods raise OSError once that is lost."""
    return cast(T, rpc.Caller(kind, line.sendall, line.makefile("rb").read, ConnectionResetError))


def _prompt(plain: socket.socket) -> socket.socket:
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return plain
