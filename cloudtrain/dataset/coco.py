"""COCO: one JSON file for many photos."""

import json
import posixpath
from typing import Any

from cloudtrain.dataset.folder import Folder
from cloudtrain.dataset.model import (
    Annotations,
    BadInputError,
    Box,
    Photo,
    Problem,
    any_file,
    number,
    stated_size,
)

_LARGEST = 1 << 30
_LISTS = ("images", "annotations", "categories")
# COCO's own download has these beside the boxes, about the same photos.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_UNUSED = ("segmentation", "keypoints", "coco_url", "flickr_url")

Entry = dict[str, Any]


def is_present(folder: Folder) -> bool:
    return any_file(_files(folder), lambda path: _load(folder, path))


def read(folder: Folder) -> Annotations:
    def add(found: Annotations, path: str) -> None:
        if document := _load(folder, path):
            _add(found, folder, path, document)
        else:
            message = "not COCO, which lists images, annotations and categories, so not read."
            found.problems.append(Problem(path, None, message, "noted"))

    return Annotations().add_each(_files(folder), add)


def _files(folder: Folder) -> list[str]:
    if folder.chosen:
        return [folder.chosen]
    files = folder.ending(".json")
    return [
        path for path in files if not posixpath.basename(path).startswith(_OTHER_TASKS)
    ] or files


def _slim(entry: Entry) -> Entry:
    # Outlines are most of a COCO file, and would be most of the memory.
    for key in _UNUSED:
        entry.pop(key, None)
    return entry


def _load(folder: Folder, path: str) -> dict[str, list[Entry]] | None:
    try:
        document = json.loads(folder.read(path, _LARGEST), object_hook=_slim)
    except UnicodeDecodeError as error:
        raise BadInputError("the file is not UTF-8 text. Save it as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise BadInputError(
            f"not valid JSON ({error.msg}). Export it again.", error.lineno
        ) from error
    except (RecursionError, ValueError) as error:
        raise BadInputError("its nesting or a number is too large. Export it again.") from error
    if not isinstance(document, dict) or not all(key in document for key in _LISTS):
        return None
    for key in _LISTS:
        entries = document[key]
        if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
            raise BadInputError(f"`{key}` is not a list of objects. Export the file as COCO again.")
    return document


def _add(found: Annotations, folder: Folder, path: str, document: dict[str, list[Entry]]) -> None:
    names = _classes(document)
    photos: dict[str, Photo | None] = {}
    for key, entry in _by_id(document, "images").items():
        name, photos[key] = str(entry.get("file_name") or ""), None
        try:
            if not (image := folder.photo_named(name, path)):
                raise BadInputError(
                    f"the photo {name or f'of image {key}'} is missing. Put it in {folder.root}."
                )
            size = stated_size(entry.get("width"), entry.get("height"))
            photos[key] = Photo(image, path, size=size)
        except BadInputError as error:
            found.problems.append(error.problem(path))
    for place, entry in enumerate(document["annotations"], 1):
        key = _key(entry.get("image_id"))
        photo = photos.get(key)
        try:
            if key not in photos:
                raise BadInputError(f"image_id {key} is not in `images`. Add it there.")
            if photo:
                photo.boxes.append(_box(entry, names))
        except BadInputError as error:
            what = f"annotation {entry.get('id', place)}"
            if photo:
                photo.lost_boxes, what = True, f"{what} of {photo.image}"
            found.problems.append(Problem(path, None, f"{what}: {error}"))
    found.photos += filter(None, photos.values())
    found.classes = list(dict.fromkeys([*found.classes, *names.values()]))


def _classes(document: dict[str, list[Entry]]) -> dict[str, str]:
    used = {_key(entry.get("category_id")) for entry in document["annotations"]}
    groups = {str(entry.get("supercategory")) for entry in document["categories"]}
    categories, names = _by_id(document, "categories"), {}
    for key in sorted(categories, key=lambda key: (len(key), key)):
        name = categories[key].get("name")
        if name is None or not str(name).strip():
            raise BadInputError(f"category {key} has no name. Give it one.")
        # Roboflow lists the heading of the classes as a class 0.
        if key != "0" or key in used or str(name) not in groups:
            names[key] = str(name).strip()
    return names


def _by_id(document: dict[str, list[Entry]], kind: str) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for entry in document[kind]:
        key = _key(entry.get("id"))
        if entries.setdefault(key, entry) != entry:
            raise BadInputError(f"two `{kind}` have the id {key}. Give each its own.")
    return entries


def _key(value: object) -> str:
    """The same for 1, 1.0 and "1"."""
    return str(value).removesuffix(".0")


def _box(entry: Entry, names: dict[str, str]) -> Box:
    if (key := _key(entry.get("category_id"))) not in names:
        raise BadInputError(f"category_id {key} is not in `categories`. Add it there.")
    bbox = entry.get("bbox")
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise BadInputError("`bbox` is not four numbers. Write [x, y, width, height].")
    x, y, width, height = (number(value, "a value of `bbox`") for value in bbox)
    if min(width, height) < 0:
        raise BadInputError("`bbox` has a negative size. Write [x, y, width, height].")
    crowd = _key(entry.get("iscrowd")).lower() in ("1", "true")
    return Box(names[key], (x, y, x + width, y + height), crowd=crowd)
