"""A YAML file as plain text values, with the line of each key."""

import re
from pathlib import Path

import yaml

from cloudtrain.errors import UsageError

Key = tuple[str | int, ...]

_LARGEST = 256 << 10
_MOST_VALUES = 10_000
_DEEPEST = 8
# What a Chinese keyboard or a web page gives for `:` and a space.
_LOOK_ALIKE = re.compile("^ *(\\w+\uff1a|(\\w+:)?(\u00a0|\u3000))".encode(), re.M)


class Document:
    """Values stay text, so YAML makes no 3.1 of `3.10` and no False of `no`."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._lines: dict[Key, int] = {}
        if file.stat().st_size > _LARGEST:
            raise UsageError(f"{file} is larger than {_LARGEST >> 10} KB. Keep data out of it.")
        content = file.read_bytes()
        if match := _LOOK_ALIKE.search(content):
            line = content.count(b"\n", 0, match.end()) + 1
            raise UsageError(
                f"{file}:{line}: a full-width colon or an unusual space stands by the key. "
                "Type a plain colon and plain spaces."
            )
        try:
            root = yaml.compose(content, Loader=yaml.BaseLoader)
        except yaml.reader.ReaderError as error:
            raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from error
        except RecursionError:
            raise self.error((), "the file is nested too deeply. Flatten it.") from None
        self.data = (root and self._plain(root, ())) or {}

    def error(self, key: Key, message: str) -> UsageError:
        while key and key not in self._lines:
            key = key[:-1]
        return UsageError(f"{self.file}:{self._lines.get(key, 1)}: {message}")

    def _plain(self, node: yaml.Node, key: Key) -> object:
        if len(key) > _DEEPEST or len(self._lines) > _MOST_VALUES:
            raise self.error(key, "there are too many or too deeply nested values. Remove some.")
        if isinstance(node, yaml.ScalarNode):
            if "\0" in node.value:
                raise self.error(key, "a value holds a NUL character. Remove it.")
            empty = not node.style and node.value in ("", "~", "null") and key[:1] != ("env",)
            return None if empty or (key == ("env",) and not node.value) else node.value
        if isinstance(node, yaml.SequenceNode):
            for place, item in enumerate(node.value):
                self._lines[(*key, place)] = item.start_mark.line + 1
            return [self._plain(item, (*key, place)) for place, item in enumerate(node.value)]
        values = {}
        for name, value in node.value:
            inner, line = (*key, str(name.value)), name.start_mark.line + 1
            earlier, self._lines[inner] = self._lines.get(inner), line
            if earlier:
                raise self.error(inner, f"`{inner[-1]}` is also set on line {earlier}. Keep one.")
            if (plain := self._plain(value, inner)) is not None:
                values[inner[-1]] = plain
        return values

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> UsageError:
        problem = error.problem or ""
        unclosed = "simple key" in (error.context or "") or "end of stream" in problem
        mark = (error.context_mark if unclosed else None) or error.problem_mark
        if "\\t" in problem:
            advice = "Indent with spaces, not tabs."
        elif "escape" in problem:
            advice = "Write paths with / or in single quotes."
        else:
            advice = "Write `key: value`, check the indentation, and quote a value that has `: `."
        line = mark.line + 1 if mark else 1
        return UsageError(f"{self.file}:{line}: this is not valid YAML ({problem}). {advice}")
