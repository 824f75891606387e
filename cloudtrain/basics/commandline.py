"""The user's `run` line, which is bash, and adding arguments to it."""

import re
import shlex
from collections.abc import Sequence

_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.S)
# What may follow the trainer without being the one that the arguments are for.
_AFTER = re.compile(
    r"\s*(?:\|&?\s*(?:tee|grep|sed|awk|ts|cat|tail)\b(?:[^;&\n]|>&)*|\s#[^\n]*)\s*\Z"
)
_VARIABLE = re.compile(r"(\$\w+|\$\{\w+\})")


def with_arguments(command: str, words: Sequence[str]) -> str:
    """Each word stays one, and stays text."""
    return _insert(command, shlex.join(words))


def with_checkpoint(command: str, resume_args: Sequence[str], checkpoint: str) -> str:
    """These come from the config, so their variables are meant."""

    def quote(word: str) -> str:
        return "".join(
            f'"{part}"' if odd % 2 else shlex.quote(part.replace("{checkpoint}", checkpoint))
            for odd, part in enumerate(_VARIABLE.split(word))
            if part or not word
        )

    return _insert(command, " ".join(map(quote, resume_args)))


def has_odd_space(command: str) -> bool:
    """What a web page or a Chinese keyboard gives. In quotes, it may be meant."""
    return bool(re.search("[\u00a0\u3000]", _QUOTED.sub("", command)))


def _insert(command: str, text: str) -> str:
    after = _AFTER.search(_QUOTED.sub(lambda match: "x" * len(match[0]), command))
    end = after.start() if after else len(command)
    return f"{command[:end]} {text}{command[end:]}" if text else command
