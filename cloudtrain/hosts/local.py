"""This computer as a host."""

import contextlib
import os
import select
import signal
import socket
import subprocess
from collections.abc import Sequence

from cloudtrain.hosts.base import LAUNCHER, Host, Process, Stream, no_listener


class LocalHost(Host):
    name = "this computer"
    bare_environment = False

    def _launch(self) -> Process:
        if self.bare_environment:
            return _LocalProcess([])
        from uv import find_uv_bin  # the client's own

        return _LocalProcess([os.path.dirname(find_uv_bin())])

    def attach(self, command: Sequence[str], *, terminal: bool) -> int:
        with subprocess.Popen(command) as process:
            while True:
                # Ctrl-C reaches the command too, and is meant for it.
                with contextlib.suppress(KeyboardInterrupt):
                    code = process.wait()
                    return code if code >= 0 else 128 - code

    def open_port(self, target: str, port: int) -> Stream:
        try:
            connection = socket.create_connection((target, port), 15)
        except OSError as error:
            raise no_listener(self.name, target, port) from error
        connection.settimeout(None)
        return connection

    def another(self) -> Host:
        return self

    def close(self) -> None:
        pass


class _LocalProcess(Process):
    def __init__(self, more_path: list[str]) -> None:
        super().__init__()
        path = os.pathsep.join([*os.get_exec_path(), *more_path])
        self._process = subprocess.Popen(
            ["bash", "--norc", "-c", LAUNCHER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PATH": path},
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout

    def send(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()

    def end_input(self) -> None:
        self._input.close()

    def _receive(self, timeout: float) -> bytes:
        if not select.select([self._output], [], [], timeout)[0]:
            raise TimeoutError
        return os.read(self._output.fileno(), 1 << 20)

    def exit_code(self) -> int:
        return self._process.wait()

    def close(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(OSError), self._process:
            pass
