"""YOLO: one text file for each photo, and a list of class names."""

import posixpath
import re
from functools import partial

import yaml

from cloudtrain.dataset.folder import Folder
from cloudtrain.dataset.model import Annotations, BadInputError, Box, Photo, Problem, number
from cloudtrain.dataset.photo_lists import is_photo_list
from cloudtrain.errors import UsageError

_LARGEST = 8 << 20
_LARGEST_NAMES = 1 << 20
_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_BOX_LINE = re.compile(r"\s*\d+(\.0*)?([\s,;]+[-+\d.e]+){4}", re.IGNORECASE)

Names = dict[int, str]


def is_present(folder: Folder) -> bool:
    return any(_holds_boxes(folder, path) for path in _label_files(folder))


def read(folder: Folder) -> Annotations:
    lists = _name_lists(folder)
    longest = max(lists.values(), key=len)
    for path, names in lists.items():
        if not names.items() <= longest.items():
            other = max(lists, key=lambda path: len(lists[path]))
            raise UsageError(
                f"{folder.root / path} and {other} number the classes differently. "
                "Keep the one that the photos were labelled with."
            )
    found = Annotations(classes=[longest[key] for key in sorted(longest)])
    return found.add_each(_label_files(folder), partial(_add, folder, longest))


def _label_files(folder: Folder) -> list[str]:
    return [p for p in folder.ending(".txt") if not _is_name_list(p) and not is_photo_list(p)]


def _is_name_list(path: str) -> bool:
    name = posixpath.basename(path).lower()
    return name in _NAME_LISTS or name.endswith((".names", ".yaml", ".yml"))


def _holds_boxes(folder: Folder, path: str) -> bool:
    try:
        return any(map(_BOX_LINE.match, folder.lines(path, _LARGEST)))
    except BadInputError:
        return False


def _add(folder: Folder, names: Names, found: Annotations, path: str) -> None:
    if not (image := folder.photo_for(path)):
        if _holds_boxes(folder, path):
            raise BadInputError("its photo is missing. Put it in images/ or beside this file.")
        found.problems.append(
            Problem(path, None, "has no photo and no boxes, so not read.", "noted")
        )
        return
    photo = Photo(image, path, fractions=True)
    for line, text in enumerate(folder.lines(path, _LARGEST), 1):
        try:
            if words := text.partition("#")[0].split():
                photo.boxes.append(_box(words, names, line))
        except BadInputError as error:
            photo.lost_boxes = True
            found.problems.append(error.problem(path, line))
    found.photos.append(photo)


def _box(words: list[str], names: Names, line: int) -> Box:
    if len(words) < 5 or len(words) % 2 == 0:
        raise BadInputError("this is no box. Write `class x y width height`, with spaces between.")
    index, *values = (number(word, "a value") for word in words)
    if index not in names:
        raise BadInputError(
            f"class {words[0]} has no name: the list ends at {max(names)}, counting from 0. "
            "Add the name, or correct the number."
        )
    if max(values) > 2:
        raise BadInputError("the values look like pixels. Divide them by the photo's size.")
    if len(values) > 4:  # an outline, from a segmentation or rotated-box dataset
        xs, ys = values[::2], values[1::2]
        return Box(names[int(index)], (min(xs), min(ys), max(xs), max(ys)), line)
    x, y, width, height = values
    if min(width, height) < 0:
        raise BadInputError("the box has a negative size. Write `class x y width height`.")
    corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Box(names[int(index)], corners, line)


def _name_lists(folder: Folder) -> dict[str, Names]:
    lists = {}
    for path in [folder.chosen] if folder.chosen else filter(_is_name_list, folder.files):
        is_yaml = path.lower().endswith((".yaml", ".yml"))
        try:
            if names := _yaml_names(folder, path) if is_yaml else _plain_names(folder, path):
                lists[path] = names
        except BadInputError as error:
            raise UsageError(str(error.problem(str(folder.root / path)))) from error
    if not lists:
        raise UsageError(
            f"{folder.root} has no names for its YOLO classes. "
            "Add classes.txt with one name on each line, or data.yaml with `names`."
        )
    return lists


def _plain_names(folder: Folder, path: str) -> Names:
    lines = [line.strip() for line in folder.lines(path, _LARGEST_NAMES)]
    while lines and not lines[-1]:
        lines.pop()
    if "" in lines:
        message = "an empty line leaves the numbers of the classes below it in doubt. Remove it."
        raise BadInputError(message, lines.index("") + 1)
    if not all(line.isprintable() for line in map("".join, map(str.split, lines))):
        raise BadInputError("the file is not plain UTF-8 text. Save it as UTF-8.")
    return dict(enumerate(lines))


def _yaml_names(folder: Folder, path: str) -> Names:
    try:
        # BaseLoader leaves a class called `no` or `007` as it is.
        document = yaml.load(folder.read(path, _LARGEST_NAMES), yaml.BaseLoader)
    except yaml.reader.ReaderError as error:
        raise BadInputError("the file is not UTF-8 text. Save it as UTF-8.") from error
    except (yaml.MarkedYAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        message = "not valid YAML. Check the indentation, and write paths with /."
        raise BadInputError(message, mark.line + 1 if mark else None) from error
    names = document.get("names", []) if isinstance(document, dict) else []
    if names and "kpt_shape" in document:
        # Their lines would pass for outlines, and give wrong boxes.
        raise BadInputError("this is a pose dataset. Export it again for object detection.")
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        key.isdecimal() and isinstance(name, str) and name.strip() for key, name in names.items()
    ):
        raise BadInputError("`names` is not a list of names. Write it as in names: [cat, dog].")
    return {int(key): name.strip() for key, name in names.items()}
