"""Reading and replacing a flag's value in a bash command, leaving the rest as it was typed."""

import posixpath
import re
import shlex
from dataclasses import dataclass

_QUOTED = r""" "(?:[^"\\]|\\.)*" | '[^']*' """
_TOKEN = re.compile(
    rf"""\#[^\n]* | \\\r?\n | \) |
    (?P<word> (?: {_QUOTED} | \$\([^)]*\) | \\[^\r\n] | [^\s"'\\;&|()<>] )+ )""",
    re.VERBOSE | re.DOTALL,
)
# Any other backslash is taken as a Windows separator.
_QUOTING = re.compile(rf"""{_QUOTED} | \\[ "'()]""", re.VERBOSE | re.DOTALL)
_HERE = re.compile(r"\$PWD\b|\$\{PWD\}|\$\(pwd\)|`pwd`")
_OUTPUTS = re.compile(r"\$CLOUDTRAIN_OUTPUT_DIR\b|\$\{CLOUDTRAIN_OUTPUT_DIR\}")


@dataclass
class Flag:
    name: str
    value: str
    start: int  # of the text that holds the value
    end: int
    lead: str  # the part of that text before the value
    folder: str  # where any `cd` before it has led


def find_flags(command: str, outputs: str, *names: str) -> list[Flag]:
    flags, folder, previous = [], ".", ""
    for match in _TOKEN.finditer(command):
        if match[0] == ")":
            folder = "."
        if not match["word"]:
            continue
        word = _QUOTING.sub(
            lambda part: part[0][1:-1] if part[0][0] != "\\" else part[0][1], match[0]
        )
        word = _OUTPUTS.sub(lambda _: outputs, _HERE.sub(".", word))
        name, equals, value = word.partition("=")
        if previous == "cd":
            folder = posixpath.normpath(posixpath.join(folder, word))
        elif previous in names:
            flags.append(Flag(previous, word, *match.span(), "", folder))
        elif name in names and equals:
            flags.append(Flag(name, value, *match.span(), f"{name}=", folder))
        previous = word
    return flags


def with_value(command: str, flags: list[Flag], value: str) -> str:
    for flag in reversed(flags):
        command = command[: flag.start] + flag.lead + shlex.quote(value) + command[flag.end :]
    return command
