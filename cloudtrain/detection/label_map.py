"""Label maps: the name and number of each class."""

from dataclasses import dataclass
from pathlib import Path

from cloudtrain.detection import textformat
from cloudtrain.detection.textformat import Field, quote
from cloudtrain.errors import UsageError


@dataclass
class Label:
    id: int
    name: str
    display_name: str = ""


def read_label_map(file: Path, name: str) -> list[Label]:
    """The classes in the file's order, less the background. Raises for all mistakes together."""
    labels, mistakes = [], []
    lines: dict[int | str, int] = {}
    for item in textformat.parse(textformat.read(file, name), name).children:
        try:
            label = _label(item)
        except ValueError as error:
            mistakes.append(f"{name}:{item.line}: {error}")
            continue
        for what, value in (("id", label.id), ("name", label.name)):
            if value in lines:
                mistakes.append(
                    f"{name}:{item.line}: the {what} {value!r} is also used on line "
                    f"{lines[value]}. Give each class its own."
                )
            lines.setdefault(value, item.line)
        if label.id:
            labels.append(label)
    if mistakes:
        raise UsageError("\n".join(mistakes))
    return labels


def label_map_text(labels: list[Label]) -> str:
    return "".join(f"item {{\n  id: {each.id}\n  name: {quote(each.name)}\n}}\n" for each in labels)


def _label(item: Field) -> Label:
    if item.name != "item":
        raise ValueError(f'`{item.name}` is not a class. Write item {{ id: 1 name: "cat" }}.')
    if len(item.all("id")) != 1 or len(item.all("name")) > 1:
        raise ValueError("an item needs one `id` and one `name`. Give each class its own item.")
    number, shown = item.all("id")[0], _text(item, "display_name")
    name = _text(item, "name") or shown
    if not name:
        raise ValueError('this item has no name. Add one, as in name: "cat".')
    if number.quoted or not number.raw.isdigit() or len(number.raw) > 9:
        raise ValueError(f"the id of {name!r} is not a number from 1 up. Write it as in id: 1.")
    if number.raw != str(int(number.raw)):
        raise ValueError(f"the id {number.raw} would be read as octal. Remove the leading 0.")
    if number.raw == "0" and "background" not in (name, shown):
        raise ValueError(f"{name!r} has id 0, which is the background's. Number classes from 1.")
    return Label(int(number.raw), name, shown)


def _text(item: Field, name: str) -> str:
    if not (value := item.get(name)):
        return ""
    if not value.quoted or value.text is None:
        raise ValueError(f'`{name}` must be in quotes, with \\\\ for a backslash: {name}: "cat".')
    return value.text
