"""The files of a source folder, and which photo an annotation belongs to."""

import os
import posixpath
import re
from collections import defaultdict
from pathlib import Path

from cloudtrain.dataset.model import BadInputError
from cloudtrain.dataset.split import side_of
from cloudtrain.errors import UsageError
from cloudtrain.transfer.clutter import is_clutter
from cloudtrain.transfer.names import fold
from cloudtrain.transfer.walk import walk

MOST_FILES = 2_000_000

# HEIC can't be read, but is better refused by name than called missing.
_PHOTOS = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".heic")
# Folders that part annotations from photos, and say nothing about which belong together.
_ROLE = re.compile(r"annotations?|annots?|anns?|labels?|xmls?|(jpeg)?images?|imgs?|photos?")
_MASKS = ("segmentationclass", "segmentationobject")


def stem(path: str) -> str:
    return fold(posixpath.splitext(posixpath.basename(path))[0])


class Folder:
    def __init__(self, source: Path) -> None:
        source = Path(os.path.abspath(source))
        self.root = source if source.is_dir() else source.parent
        self.files = self._list()
        within = ""
        if _ROLE.fullmatch(fold(self.root.name)) and not any(map(_is_photo, self.files)):
            # Given only the annotations, whose photos are in a folder next to theirs.
            within, self.root = f"{self.root.name}/", self.root.parent
            self.files = self._list()
        self.chosen = None if source.is_dir() else within + source.name
        self._within = within
        self.photos = [path for path in self.files if _is_photo(path)]
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_place: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for path in self.photos:
            self._by_stem[stem(path)].append(path)
            self._by_place[_place(path)].append(path)

    def ending(self, suffix: str) -> list[str]:
        return [
            path
            for path in self.files
            if path.lower().endswith(suffix) and path.startswith(self._within)
        ]

    def read(self, path: str, largest: int) -> bytes:
        try:
            if (self.root / path).stat().st_size > largest:
                raise BadInputError(
                    f"the file is larger than {largest >> 20} MB. Make it smaller, or move it away."
                )
            return (self.root / path).read_bytes()
        except OSError as error:
            raise BadInputError(
                f"the file can't be read ({error.strerror}). Check its permissions and its disk."
            ) from error

    def lines(self, path: str, largest: int) -> list[str]:
        try:
            return self.read(path, largest).decode("utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise BadInputError("the file is not UTF-8 text. Save it as UTF-8.") from error

    def photo_for(self, annotation: str, stated: str = "") -> str | None:
        """The photo with the annotation's own name. `stated` goes stale, so it comes second."""
        name = posixpath.basename(stated.replace("\\", "/"))
        beside = posixpath.dirname(annotation)
        # Some tools save the boxes of cat.jpg as cat.jpg.xml.
        own = posixpath.splitext(annotation)[0]
        found = self._near(own if _is_photo(own) else annotation, annotation)
        if not found and name:
            found = self._near(posixpath.join(beside, name), annotation)
        found = [path for path in found if posixpath.dirname(path) == beside] or found
        return _only(found, name or posixpath.basename(own))

    def photo_named(self, stated: str, annotation: str) -> str | None:
        """The photo for a path in a file that describes many."""
        stated = stated.replace("\\", "/")
        found = self._by_place.get(_place(posixpath.join(posixpath.dirname(annotation), stated)))
        found = found or self._by_place.get(_place(stated)) or self._by_stem.get(stem(stated), [])
        parts = fold(stated).split("/")
        for start in range(len(parts)):
            tail = "/" + "/".join(parts[start:])
            if closest := [path for path in found if f"/{fold(path)}".endswith(tail)]:
                found = closest
                break
        side = side_of(annotation, by_name=True)
        found = [path for path in found if side_of(path) == side] or found
        return _only(found, posixpath.basename(stated))

    def _near(self, path: str, annotation: str) -> list[str]:
        if found := self._by_place.get(_place(path)):
            return found
        # Elsewhere, a photo of that name may belong to an annotation of its own.
        side = side_of(annotation)
        return [
            photo
            for photo in self._by_stem.get(stem(path), [])
            if not side or side_of(photo) in (side, None)
        ]

    def _list(self) -> list[str]:
        seen = 0

        def skip(path: str) -> bool:
            nonlocal seen
            if (seen := seen + 1) > MOST_FILES:
                raise UsageError(
                    f"{self.root} holds more than {MOST_FILES:,} files. Name a folder within it."
                )
            name = posixpath.basename(path.rstrip("/")).lower()
            return (
                name.startswith((".", "__macosx")) or name in _MASKS or is_clutter(self.root, path)
            )

        return [path for path in walk(self.root, skip=skip) if not path.endswith("/")]


def _is_photo(path: str) -> bool:
    return path.lower().endswith(_PHOTOS)


def _place(path: str) -> tuple[str, ...]:
    folders = fold(posixpath.normpath(path)).split("/")[:-1]
    return (*(name for name in folders if not _ROLE.fullmatch(name)), stem(path))


def _only(found: list[str], name: str) -> str | None:
    if len(found) > 1:
        exact = [path for path in found if posixpath.basename(path) == name]
        found = (
            exact
            or [path for path in found if fold(posixpath.basename(path)) == fold(name)]
            or found
        )
    if len(found) > 1:
        raise BadInputError(f"the photo could be {found[0]} or {found[1]}. Rename or remove one.")
    return found[0] if found else None
