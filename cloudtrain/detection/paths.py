"""Finding, among the files that the machine will have, what a path in a config means."""

import glob
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from cloudtrain.basics.words import names_text
from cloudtrain.records.outputs import OWN
from cloudtrain.transfer.clutter import is_clutter
from cloudtrain.transfer.ignore import IGNORE_FILE, Upload
from cloudtrain.transfer.names import fold
from cloudtrain.transfer.walk import walk

PLACEHOLDER = "PATH_TO_BE_CONFIGURED"
SHARD = re.compile(r"-(\d{5})-of-(\d{5})")

_ABSOLUTE = re.compile(r"/|~|[A-Za-z]:")

# Turns a list of files into the names by which one kind of input is known.
Namer = Callable[[Iterable[str]], Collection[str]]


class PathError(Exception):
    """Reads on from the field's name and value."""


class Places:
    def __init__(self, root: Path, outputs: str, provided: Collection[str], folder: str) -> None:
        """`folder` is the config's own, from which some people write their paths."""
        self.root = root
        self._outputs = outputs
        self._provided = [posixpath.normpath(place.replace("\\", "/")) for place in provided]
        self._folder = folder

    @cached_property
    def uploaded(self) -> Collection[str]:
        return Upload(self.root, self._outputs).listing().keys()

    @cached_property
    def _everything(self) -> Collection[str]:
        def skip(path: str) -> bool:
            return path == f"{self._outputs}/{OWN}/" or is_clutter(self.root, path)

        return {*self.uploaded, *walk(self.root, skip=skip)}

    def is_provided(self, path: str) -> bool:
        return any(is_within(path, place) for place in self._provided)

    def direct(self, path: str) -> list[str]:
        """What the path means as it stands, from the project folder; it may lead out of it."""
        if not _ABSOLUTE.match(path):
            readings = (
                posixpath.normpath(posixpath.join(base, path)) for base in ("", self._folder)
            )
            return list(dict.fromkeys(readings))
        absolute = Path(os.path.normpath(os.path.expanduser(path)))
        for root in (Path(os.path.abspath(self.root)), self.root.resolve()):
            if absolute.is_relative_to(root):
                return [absolute.relative_to(root).as_posix()]
        return [absolute.as_posix()] if absolute.is_absolute() else []

    def locate(self, path: str, names: Namer, guess: Callable[[str], bool]) -> str:
        """The project-relative path or pattern. `guess` picks what a placeholder may stand for."""
        known = names(self.uploaded)
        for reading in self.direct(path):
            if self.is_provided(reading):
                return reading
            if found := _spellings(reading, known, whole=True):
                return _only(found)
            self._refuse_if_on_disk(reading, names, known)
        parts = posixpath.normpath(path).split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            for place in self._provided:
                if is_within(fold(tail), fold(place)):
                    return "/".join([place, *parts[start + place.count("/") + 1 :]])
        # Files that stay here count too, or a namesake in another folder would pass for one.
        if found := _closest(path, names(self._everything)):
            if sent := [each for each in found if matching(each, known)]:
                return _only(sent)
            if PLACEHOLDER not in path.upper():
                raise self._left_out(found[0])
        likely = _as_sets(filter(guess, known))
        if likely and PLACEHOLDER in path.upper():
            return _only(likely)
        if found:
            raise self._left_out(found[0])
        advice = f"Did you mean {names_text(likely)}?" if likely else "Copy it into the project."
        raise PathError(
            f"matches nothing in the project folder. {advice} "
            "If only the machine has it, add it under `data` in cloudtrain.yaml."
        )

    def _refuse_if_on_disk(self, reading: str, names: Namer, known: Collection[str]) -> None:
        # A checkpoint is on disk only under longer names, or within a folder.
        files = glob.glob(reading + "*", root_dir=self.root)
        files += glob.glob(reading + "/*.index", root_dir=self.root)
        if not matching(reading, names(Path(file).as_posix() for file in files)):
            return
        if not (_ABSOLUTE.match(reading) or is_within(reading, "..")):
            raise self._left_out(reading)
        inside = _closest(reading, known)
        advice = (
            f"Write {inside[0]} if that is the same"
            if inside
            else "Move or link it into the project"
        )
        raise PathError(
            f"is outside the project folder, so the machine would not have it. {advice}, "
            "or name it under `data` in cloudtrain.yaml."
        )

    def _left_out(self, path: str) -> PathError:
        if is_within(path, self._outputs):
            return PathError(
                f"lies in {self._outputs}/, which is for results and is no part of the upload. "
                "Copy it to another folder of the project, and name it there."
            )
        return PathError(
            f"is left out of the upload ({path}). Change {IGNORE_FILE} so that it is included; "
            "a line that starts with ! brings a file or folder back."
        )


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if _matches(name, pattern)]


def _matches(name: str, pattern: str) -> bool:
    # As in TensorFlow, `*` stops at a slash.
    return name == pattern or (name.count("/") == pattern.count("/") and fnmatchcase(name, pattern))


def _closest(path: str, known: Collection[str]) -> list[str]:
    """The names that share the longest ending with the path."""
    parts = posixpath.normpath(path).split("/")
    last = fold(parts[-1])
    alike = [name for name in known if _matches(fold(name.rpartition("/")[2]), last)]
    # A bare `*` says nothing without its folder.
    starts = range(max(0, len(parts) - 50), len(parts) - (not last.strip("*?")))
    spellings = (_spellings("/".join(parts[start:]), alike, whole=False) for start in starts)
    return next(filter(None, spellings), [])


def _spellings(tail: str, known: Collection[str], *, whole: bool) -> list[str]:
    """The tail in each folder where it matches, in the letter case that the files have."""
    if whole and (tail in known or matching(tail, known)):
        return [tail]
    depth, folded = tail.count("/") + 1, fold(tail)
    groups: dict[str, list[str]] = defaultdict(list)
    for name in known:
        parts = name.split("/")
        if (len(parts) == depth or not whole) and _matches(fold("/".join(parts[-depth:])), folded):
            groups["/".join(parts[:-depth])].append(name)
    found = []
    for folder, names in groups.items():
        typed = posixpath.join(folder, tail)
        found += [typed] if matching(typed, names) else _as_sets(names)
    return found


def _as_sets(names: Iterable[str]) -> list[str]:
    return sorted({SHARD.sub(r"-?????-of-\2", name) for name in names})


def _only(found: list[str]) -> str:
    if len(found) > 1:
        raise PathError(
            f"could be any of {names_text(sorted(found))}. Write the one that you mean."
        )
    return found[0]
