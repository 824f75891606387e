"""What every host can do. Recipes and the agent's link are written against this alone."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from cloudtrain.errors import CloudtrainError, UnreachableError

# The only text that a login shell ever parses. Folder, variables and command arrive on stdin, so
# they stay text and out of process lists. The mark ends whatever banner the login printed.
LAUNCHER = (
    'exec 2>&1; take() { IFS= read -r -d "" w; }; take; folder=$w; '
    'while take && [ -n "$w" ]; do export -- "$w"; done; '
    'take; for ((n = w; n > 0; n--)); do take; command+=("$w"); done; '
    'printf %s%s "<cloudtrain" "-starts>"; cd -- "$folder" && exec "${command[@]}"'
)
_MARK = b"<cloudtrain-starts>"
_START_SECONDS = 60
_OUTPUT_KEPT = 4 << 20


def lost(name: str) -> UnreachableError:
    return UnreachableError(
        f"The connection to {name} was lost. A running job is not affected. "
        "Run the command again to carry on."
    )


def no_listener(name: str, target: str, port: int) -> CloudtrainError:
    return CloudtrainError(
        f"Nothing answers at {target}:{port} on {name}. Start the program there."
    )


class Process(ABC):
    """A command's input, and its output with errors mixed in."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    @abstractmethod
    def send(self, data: bytes) -> None:
        """Raises OSError if the command has ended."""

    @abstractmethod
    def end_input(self) -> None: ...

    @abstractmethod
    def _receive(self, timeout: float) -> bytes:
        """Some output, or nothing at its end. Raises TimeoutError."""

    @abstractmethod
    def exit_code(self) -> int: ...

    @abstractmethod
    def close(self) -> None: ...

    def read_some(self, timeout: float) -> bytes:
        data, self._buffer = bytes(self._buffer), bytearray()
        return data or self._receive(timeout)

    def read(self, size: int, timeout: float) -> bytes:
        while len(self._buffer) < size and (data := self._receive(timeout)):
            self._buffer += data
        data = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return data

    def skip_to(self, mark: bytes) -> str | None:
        """Drop output up to and with `mark`. If it never comes, return what came instead."""
        deadline = time.monotonic() + _START_SECONDS
        while (found := self._buffer.find(mark)) < 0:
            try:
                data = self._receive(max(0.01, deadline - time.monotonic()))
            except TimeoutError:
                data = b""
            if not data or len(self._buffer) > _OUTPUT_KEPT:
                return self._buffer[-2000:].decode(errors="replace").strip()
            self._buffer += data
        del self._buffer[: found + len(mark)]
        return None


@dataclass
class Result:
    exit_code: int
    output: bytes

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")

    @property
    def last_lines(self) -> str:
        """To append to an error message."""
        return "".join(f"\n  {line}" for line in self.text.strip().splitlines()[-15:])


class Stream(Protocol):
    """A socket, or what stands for one."""

    def recv(self, size: int, /) -> bytes: ...

    def sendall(self, data: bytes, /) -> None: ...

    def shutdown(self, how: int, /) -> None: ...

    def close(self) -> None: ...


class Host(ABC):
    name: str
    # Whether commands lack the variables that the user's own login would have.
    bare_environment: bool
    password: str | None = None  # the login's, for sudo

    @abstractmethod
    def _launch(self) -> Process:
        """Start bash on LAUNCHER."""

    @abstractmethod
    def attach(self, command: Sequence[str], *, terminal: bool) -> int:
        """Run a command on the user's own input and output."""

    @abstractmethod
    def open_port(self, target: str, port: int) -> Stream:
        """A TCP connection, made from the host."""

    @abstractmethod
    def another(self) -> "Host":
        """The same machine over a connection of its own."""

    @abstractmethod
    def close(self) -> None: ...

    def start(
        self, command: Sequence[str], *, env: Mapping[str, str] | None = None, cwd: str = "."
    ) -> Process:
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        words = [cwd, *variables, "", str(len(command)), *command]
        process = self._launch()
        with contextlib.suppress(OSError):
            process.send("".join(f"{word}\0" for word in words).encode(errors="surrogateescape"))
        if (said := process.skip_to(_MARK)) is not None:
            process.close()
            raise UnreachableError(
                f"{self.name} let us in, but did not start bash. cloudtrain needs a Linux login "
                f"that can run commands without a terminal.\n{said}".strip()
            )
        return process

    def run(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str = ".",
        stdin: bytes = b"",
        timeout: float = 120,
        on_output: Callable[[bytes], None] = lambda data: None,
    ) -> Result:
        deadline, output = time.monotonic() + timeout, bytearray()
        with contextlib.closing(self.start(command, env=env, cwd=cwd)) as process:
            # If it ends early, its output and exit code say why.
            with contextlib.suppress(OSError):
                process.send(stdin)
                process.end_input()
            try:
                while data := process.read_some(max(0.01, deadline - time.monotonic())):
                    on_output(data)
                    output += data
                    del output[:-_OUTPUT_KEPT]
                    if time.monotonic() > deadline:
                        raise TimeoutError
            except TimeoutError:
                raise CloudtrainError(
                    f"A command on {self.name} had not finished after {timeout:.0f} seconds. "
                    "Check the machine's network and disk, then try again.\n"
                    + output[-1000:].decode(errors="replace")
                ) from None
            return Result(process.exit_code(), bytes(output))
