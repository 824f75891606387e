"""Forwarding a port of this computer to an address as the machine sees it."""

import contextlib
import re
import socket
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.hosts.base import Host, Stream

LOOPBACK = "127.0.0.1"
_NAME = r"[\w.-]*[A-Za-z.][\w.-]*"
_FORWARD = re.compile(rf"(?:({_NAME}):)?(\d{{1,5}})(?::(?:({_NAME}):)?(\d{{1,5}}))?", re.ASCII)


class Forward(NamedTuple):
    bind: str
    port: int
    target: str
    target_port: int


def parse_forward(text: str) -> Forward:
    """As ssh's -L takes it, or with the obvious parts left out."""
    match = _FORWARD.fullmatch(text.strip())
    if not match or not all(0 < int(port) < 65536 for port in (match[2], match[4] or 1)):
        raise UsageError(f"-L {text}: expected a port, or as for ssh: 8888:localhost:8888.")
    return Forward(
        match[1] or LOOPBACK, int(match[2]), match[3] or "localhost", int(match[4] or match[2])
    )


def listen(bind: str, port: int) -> socket.socket:
    try:
        return socket.create_server((bind, port))
    except OSError as error:
        raise UsageError(
            f"Can't listen on {bind}:{port} here ({error.strerror}). Choose another port."
        ) from error


@contextlib.contextmanager
def forwarding(
    host: Host, server: socket.socket, target: str, port: int, complain: Callable[[str], None]
) -> Iterator[None]:
    def serve(near: socket.socket) -> None:
        with near:
            try:
                far = host.open_port(target, port)
            except CloudtrainError as error:
                complain(str(error))
                return
            with contextlib.closing(far):
                back = threading.Thread(target=_pump, args=[far, near], daemon=True)
                back.start()
                _pump(near, far)
                back.join()

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[server.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    try:
        yield
    finally:
        # Closing alone does not wake a thread that is in accept().
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)
        server.close()


def _pump(source: Stream, sink: Stream) -> None:
    with contextlib.suppress(OSError, EOFError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError, EOFError):
        sink.shutdown(socket.SHUT_WR)
