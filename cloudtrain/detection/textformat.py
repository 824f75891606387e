"""Protobuf's text format, read without a schema and with the position of every value."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from cloudtrain.errors import UsageError

LARGEST = 4 << 20
_DEEPEST = 50

# The second form of each string ends in a backslash, as a Windows folder does.
_STRING = r"""  "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+' | "[^"\n]*\\" | '[^'\n]*\\'  """
_TOKEN = re.compile(
    rf"(?:\s|\#.*)*+ (?: (?P<string>{_STRING}) | (?P<word>[\w.+-]+) | (?P<mark>.|\Z) )",
    re.VERBOSE | re.ASCII,
)
# What protobuf itself writes in a path: a backslash, a quote, or a byte of a non-ASCII letter.
_PATH_ESCAPES = re.compile(r"""\\([\\"']|[23][0-7][0-7])""")
_ESCAPE = re.compile(rb"""\\(?:[0-3]?[0-7]{1,2}|x[\da-fA-F]{2}|u[\da-fA-F]{4}|[abfnrtv\\"'])""")
_CLOSERS = {"{": "}", "<": ">"}


@dataclass
class Field:
    """A value or a block. Each item of a list is a field of its own."""

    name: str
    line: int
    start: int = 0
    end: int = 0
    raw: str = ""  # as typed, less the quotes
    quoted: bool = False
    children: list["Field"] = field(default_factory=list)

    @property
    def text(self) -> str | None:
        """The value with its escapes undone, or None if they make no text."""
        if "\\" not in self.raw:
            return self.raw
        try:
            return _ESCAPE.sub(_unescape, self.raw.encode()).decode()
        except ValueError:
            return None

    @property
    def path(self) -> str:
        """The value as a path with forward slashes. In `data\\new`, `\\n` is no line break."""
        escaped = "\\" not in _PATH_ESCAPES.sub("", self.raw)
        return ((escaped and self.text) or self.raw).strip().replace("\\", "/")

    def all(self, name: str, *inner: str) -> list["Field"]:
        found = [child for child in self.children if child.name == name]
        return [each for child in found for each in child.all(*inner)] if inner else found

    def get(self, name: str, *inner: str) -> "Field | None":
        """The last one, which is the one that counts."""
        return next(reversed(self.all(name, *inner)), None)


def quote(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def read(file: Path, name: str) -> str:
    if file.stat().st_size > LARGEST:
        raise UsageError(
            f"{name} is larger than {LARGEST >> 20} MB. Check that it is the right file."
        )
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error


def parse(text: str, name: str) -> Field:
    """The whole file as one block. `name` is for messages."""
    return Field("", 1, 0, len(text), children=_Parser(text, name).block(None, "", 0))


def _unescape(escape: re.Match[bytes]) -> bytes:
    # Octal and \x stand for one byte of UTF-8, \u for a whole character.
    character = escape[0].decode("unicode_escape")
    return character.encode("utf-8" if escape[0].startswith(rb"\u") else "latin-1")


class _Parser:
    def __init__(self, text: str, name: str) -> None:
        self._text, self._name = text, name
        self._kind, self._token = "", ""
        self._start, self._end, self._line = 0, 0, 1
        self._advance()

    def block(self, owner: Field | None, closer: str, depth: int) -> list[Field]:
        if depth > _DEEPEST:
            raise self._error("blocks are nested too deeply. Close each block that is opened.")
        fields = []
        while self._token != closer:
            if owner and not self._token:
                raise UsageError(
                    f"{self._name}:{owner.line}: `{owner.name}` is never closed. "
                    f"Add the missing `{closer}`."
                )
            if self._kind != "word" or not self._token.isidentifier():
                raise self._unexpected("a field's name")
            name = self._token
            self._advance()
            if not self._take(":") and self._token not in ("{", "<", "["):
                raise self._unexpected(f"`:` or `{{` after `{name}`")
            fields += self._list(name, depth) if self._take("[") else [self._value(name, depth)]
            if self._token in (",", ";"):
                self._advance()
        return fields

    def _list(self, name: str, depth: int) -> list[Field]:
        items: list[Field] = []
        while not self._take("]"):
            if items and not self._take(","):
                raise self._unexpected("`,` or `]`")
            items.append(self._value(name, depth))
        return items

    def _value(self, name: str, depth: int) -> Field:
        value = Field(name, self._line, self._start, self._end)
        if closer := _CLOSERS.get(self._token):
            self._advance()
            value.children = self.block(value, closer, depth + 1)
            value.end = self._end
            self._advance()
        elif self._kind == "word":
            value.raw = self._token
            self._advance()
        elif self._kind == "string":
            pieces = []
            while self._kind == "string":
                pieces.append(self._token[1:-1])
                value.end = self._end
                self._advance()
            value.raw, value.quoted = "".join(pieces), True
        else:
            raise self._unexpected(f"a value for `{name}`")
        return value

    def _take(self, token: str) -> bool:
        if found := self._token == token:
            self._advance()
        return found

    def _advance(self) -> None:
        match = _TOKEN.match(self._text, self._end)
        assert match and match.lastgroup
        self._kind = match.lastgroup
        start, self._end = match.span(self._kind)
        self._line += self._text.count("\n", self._start, start)
        self._start, self._token = start, match[self._kind]

    def _unexpected(self, wanted: str) -> UsageError:
        if self._token in ('"', "'"):
            return self._error("a quote is never closed. Close it on the same line.")
        if self._token == "\0":
            return self._error("this is not UTF-8 text. Save the file as UTF-8.")
        found = repr(self._token[:40]) if self._token else "the end of the file"
        if not self._token.isascii():
            advice = 'Use plain spaces, colons and quotes ("), and put text in quotes.'
        elif self._token in ("}", ">"):
            advice = "Check that the braces pair up."
        else:
            advice = "Write `name: value`, with text and paths in quotes and comments after #."
        return self._error(f"expected {wanted}, but found {found}. {advice}")

    def _error(self, message: str) -> UsageError:
        return UsageError(f"{self._name}:{self._line}: {message}")
