"""Running programs and our scripts with a deadline, on any system."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from cloudtrain.errors import CloudtrainError, UnreachableError
from cloudtrain.hosts.base import Host, Result
from cloudtrain.recipes.probe import script_text

# Not `python -I`, which would hide PYTHONPATH and the user's own packages. The script ends itself,
# since hanging up does not end it over SSH. Keras would write its settings into the home folder.
_PREAMBLE = """\
import sys; sys.path[:] = filter(None, sys.path)
import faulthandler, os
faulthandler.dump_traceback_later({seconds}, exit=True)
os.environ.update({env!a}, KERAS_HOME=os.devnull)
"""
_OUTPUT_KEPT = 1 << 20


class Runner(Protocol):
    def __call__(self, command: Sequence[str], seconds: float, stdin: bytes = b"") -> Result | None:
        """None if it has not ended in time."""


def run_here(
    command: Sequence[str], seconds: float, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> Result | None:
    # Files and not pipes, which a child of the program could keep open.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
        given.write(stdin)
        given.seek(0)
        variables = {**os.environ, **(env or {})}
        process = subprocess.Popen(
            command, stdin=given, stdout=output, stderr=output, env=variables
        )
        try:
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            process.kill()
            # One that is stuck in the driver can't even be killed.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_KEPT))
        return Result(code, output.read())


def runner_on(host: Host, env: Mapping[str, str]) -> Runner:
    def run(command: Sequence[str], seconds: float, stdin: bytes = b"") -> Result | None:
        try:
            return host.run(command, env=env, stdin=stdin, timeout=seconds)
        except UnreachableError:
            raise
        except CloudtrainError:
            return None

    return run


@dataclass
class Python:
    run: Runner
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)  # sent on stdin, and so in no process list

    def script(self, name: str, seconds: int, *arguments: str) -> Result | None:
        source = _PREAMBLE.format(seconds=seconds + 5, env=self.env) + script_text(name)
        return self.run([*self.command, "-B", "-", *arguments], seconds, source.encode())


def last_words(result: Result) -> str:
    """Why a program failed."""
    if result.exit_code in (-4, 132, 0xC000001D):
        return "it needs instructions that this processor lacks, such as AVX"
    lines = [line.strip() for line in result.text.splitlines() if line.strip()]
    ours = [line for line in lines if re.match(r"A convolution on|\w+ sees no GPU", line)]
    errors = [line for line in lines if line.partition(":")[0].endswith("Error")]
    if result.exit_code == 1 and lines:
        return (ours or errors or lines)[-1][:400]
    return f"it ended with code {result.exit_code}" + "".join(f": {x[:300]}" for x in lines[-1:])
