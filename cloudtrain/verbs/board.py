"""TensorBoard on the machine, or on the fetched events, at a port of this computer."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from uv import find_uv_bin

from cloudtrain.basics.waiting import A_YEAR
from cloudtrain.client.link import Link
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError, UnreachableError, UsageError
from cloudtrain.hosts import tunnel
from cloudtrain.hosts.base import Host
from cloudtrain.hosts.local import LocalHost
from cloudtrain.recipes import python, tensorboard, uv
from cloudtrain.recipes.probe import script

_USUAL_PORT = 6006
Read = Callable[[], bytes]


@dataclass
class Board:
    url: str
    events: str  # where they are
    _read: Read

    def wait(self) -> None:
        """Until it fails or the link does. It never ends otherwise."""
        while self._read():
            pass
        raise CloudtrainError("TensorBoard has ended. Run `cloudtrain tensorboard` again.")


@contextlib.contextmanager
def board(
    link: Link | None, outputs: Path, mirrors: dict[str, str], console: Console, port: int | None
) -> Iterator[Board]:
    if port is not None and not 0 < port < 65536:
        raise UsageError(f"There is no port {port}. Give one from 1 to 65535.")
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(_listen(port))
        link = link if link and link.machine.root and not link.provider.in_place else None
        try:
            host: Host = link.host if link else LocalHost()
        except UnreachableError as error:
            console.say(f"This shows only what was fetched. {error}")
            link, host = None, LocalHost()
        read = _on_machine(link, stack) if link else _here(outputs, mirrors, stack)
        with console.working("Starting TensorBoard", announce=False):
            far = tensorboard.await_port(read)
        host.open_port(tunnel.LOOPBACK, far).close()
        stack.enter_context(tunnel.forwarding(host, server, tunnel.LOOPBACK, far, console.say))
        url = f"http://{tunnel.LOOPBACK}:{server.getsockname()[1]}/"
        yield Board(url, link.provider.label if link else str(outputs), read)


def _listen(port: int | None) -> socket.socket:
    with contextlib.suppress(UsageError):
        if port is None:
            return tunnel.listen(tunnel.LOOPBACK, _USUAL_PORT)
    return tunnel.listen(tunnel.LOOPBACK, port or 0)


def _on_machine(link: Link, stack: contextlib.ExitStack) -> Read:
    site, folder = link.site, f"{link.work_folder}/{link.state.record.outputs}"
    site.carry_out([*uv.plan(site), *python.plan(site, tensorboard.PYTHONS)])
    interpreter = python.choose(site, tensorboard.PYTHONS).path
    command = script("while_connected.sh", *tensorboard.command(uv.path(site), interpreter, folder))
    process = stack.enter_context(contextlib.closing(link.host.start(command, env=site.variables)))
    return _with_deadline(lambda: process.read_some(A_YEAR), process.close, stack)


def _here(outputs: Path, mirrors: dict[str, str], stack: contextlib.ExitStack) -> Read:
    if not outputs.is_dir():
        raise CloudtrainError(f"There is no {outputs} yet. Run `cloudtrain train`, or `fetch`.")
    process = psutil.Popen(
        tensorboard.command(find_uv_bin(), sys.executable, str(outputs)),
        env=os.environ | uv.client_variables(mirrors),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )

    def end() -> None:
        with contextlib.suppress(psutil.Error):
            for each in [*process.children(recursive=True), process]:
                each.kill()

    stack.enter_context(process)
    stack.callback(end)
    return _with_deadline(process.stdout.read1, end, stack)


def _with_deadline(read: Read, end: Callable[[], None], stack: contextlib.ExitStack) -> Read:
    """It is ended if it has said nothing in time."""
    timer = threading.Timer(tensorboard.START_SECONDS, end)
    stack.callback(timer.cancel)
    timer.start()

    def hear() -> bytes:
        data = read()
        if b"http://" in data:
            timer.cancel()
        return data

    return hear
