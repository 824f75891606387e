"""Pascal VOC: one XML file for each photo."""

from functools import partial
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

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

_LARGEST = 8 << 20
_SAVE_AGAIN = "Save it again from the labelling tool, as UTF-8."


def is_present(folder: Folder) -> bool:
    files = folder.ending(".xml")
    return any_file(files, lambda path: _parse(folder.read(path, _LARGEST)).tag == "annotation")


def read(folder: Folder) -> Annotations:
    return Annotations().add_each(folder.ending(".xml"), partial(_add, folder))


def _add(folder: Folder, found: Annotations, path: str) -> None:
    root = _parse(folder.read(path, _LARGEST))
    if root.tag != "annotation":
        found.problems.append(Problem(path, None, "not Pascal VOC, so not read.", "noted"))
        return
    stated = _text(root, "filename") or _text(root, "path")
    if not (image := folder.photo_for(path, stated)):
        raise BadInputError(
            f"its photo{f' {stated}' if stated else ''} is missing. "
            "Put it beside this file, under the same name."
        )
    size = root.find("size")
    photo = Photo(image, path)
    if size is not None:
        photo.size = stated_size(_text(size, "width"), _text(size, "height"))
    for element in root.findall("object"):
        line = int(element.attrib["line"])
        try:
            photo.boxes.append(_box(element, line))
        except BadInputError as error:
            photo.lost_boxes = True
            found.problems.append(error.problem(path, line))
    found.photos.append(photo)


def _box(element: Element, line: int) -> Box:
    if not (label := _text(element, "name")):
        raise BadInputError("an object has no <name>. Give it a label.")
    if (box := element.find("bndbox")) is None:
        raise BadInputError(f"the {label!r} object has no <bndbox>. Draw a rectangle for it.")
    left, top, right, bottom = (
        number(_text(box, name), f"<{name}> of {label!r}")
        for name in ("xmin", "ymin", "xmax", "ymax")
    )
    difficult = _text(element, "difficult").lower() in ("1", "true")
    return Box(label, (left, top, right, bottom), line, difficult=difficult)


def _text(element: Element, name: str) -> str:
    return (element.findtext(name) or "").strip()


def _parse(data: bytes) -> Element:
    # ElementTree's own parser keeps no line numbers.
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, _: builder.start(
        tag.lower(), {"line": str(parser.CurrentLineNumber)}
    )
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise BadInputError(f"not valid XML ({cause}). {_SAVE_AGAIN}", error.lineno) from error
    except (ValueError, LookupError) as error:
        raise BadInputError(f"its encoding can't be read. {_SAVE_AGAIN}") from error
    return builder.close()
