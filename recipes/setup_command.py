"""The project's `setup` command: run once, and again when it or a file that it names changes."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path

from cloudtrain.basics.masking import Masker
from cloudtrain.errors import CloudtrainError
from cloudtrain.recipes.environment import Environment
from cloudtrain.recipes.probe import script
from cloudtrain.recipes.site import INSTALL_SECONDS, Step
from cloudtrain.transfer.manifest import hash_block

_LARGEST_SCRIPT = 1 << 20


def fingerprint(root: Path, command: str) -> str:
    parts = [command.encode()]
    for word in _words(command):
        with contextlib.suppress(OSError), (root / word).open("rb") as file:
            parts.append(file.read(_LARGEST_SCRIPT))
    return hash_block(b"\0".join(parts)).hex()


def plan(
    environment: Environment,
    execute: list[str],
    command: str,
    version: str,
    secrets: dict[str, str],
) -> Iterator[Step]:
    """`execute` starts a command in the job's environment."""
    # What a command did can't be probed. The note goes when the environment is rebuilt.
    site, note = environment.site, f"{environment.folder}/setup-done"

    def run() -> None:
        masker = Masker(secrets.values())
        result = site.host.run(
            [*execute, *script("setup.sh", note, version, command)],
            env=site.variables | secrets,
            timeout=INSTALL_SECONDS,
            on_output=lambda data: site.console.log(masker.feed(data)),
        )
        site.console.log(masker.flush())
        site.console.end_log()
        if result.exit_code:
            raise CloudtrainError(
                f"The `setup` command failed with exit code {result.exit_code}. "
                "Correct it, then run `cloudtrain up` again."
            )

    if environment.is_new or site.run(["cat", note]).text.strip() != version:
        yield Step("Running the setup command", run, shows_output=True)


def _words(command: str) -> list[str]:
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    with contextlib.suppress(ValueError):
        return list(words)
    return command.split()
