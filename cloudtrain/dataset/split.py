"""Which photos are for training and which for validation."""

import hashlib
import posixpath
import re

from cloudtrain.transfer.names import fold

_SIDES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SIDES |= dict.fromkeys(("val", "valid", "validation", "eval"), "val")
_FOLDER = re.compile(r"([a-z]+)[_-]?(?:\d*|set|data|images?|imgs?|labels?|annotations?|xmls?)")


def side_of(path: str, *, by_name: bool = False) -> str | None:
    """`train`, `val` or `test`, if a folder on the path says so, or else the file's name."""
    *folders, name = path.lower().split("/")
    words = [match[1] for folder in reversed(folders) if (match := _FOLDER.fullmatch(folder))]
    if by_name:
        words += re.findall("[a-z]+", name)
    return next((_SIDES[word] for word in words if word in _SIDES), None)


def split(given: dict[str, str | None], validation: float, seed: int) -> dict[str, list[str]]:
    """The photos of `train` and `val`, shuffled. `given` has the source's own side for each.

    A photo's side depends on its name alone, so that adding photos moves none.
    """
    ranks = {path: _rank(path, seed) for path in given}
    present = set(given.values())
    held_out = "val" if "val" in present else "test"
    keep = held_out in present and bool(present & {"train", None})
    sides: dict[str, list[str]] = {"train": [], "val": []}
    for path in sorted(given, key=ranks.__getitem__):
        if not keep:
            sides["val" if ranks[path] < validation else "train"].append(path)
        elif given[path] == held_out:
            sides["val"].append(path)
        elif given[path] != "test":
            sides["train"].append(path)
    if not sides["val"]:
        sides["val"].append(sides["train"].pop(0))
    elif not sides["train"]:
        sides["train"].append(sides["val"].pop())
    return sides


def _rank(path: str, seed: int) -> float:
    name = fold(posixpath.splitext(path)[0])
    digest = hashlib.sha256(f"{seed}/{name}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:6]) / (1 << 48)
