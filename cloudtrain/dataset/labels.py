"""Numbering the classes, so that those of an earlier label map keep their ids."""

import unicodedata
from collections import Counter
from pathlib import Path

from cloudtrain.dataset.model import Photo, Problem
from cloudtrain.detection.label_map import Label, label_map_text, read_label_map


class Labels:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._kept = read_label_map(file, str(file)) if file.exists() else []
        self._added: list[Label] = []
        self.by_spelling: dict[str, Label] = {}

    @property
    def ids(self) -> dict[str, int]:
        return {label.name: label.id for label in self._kept + self._added}

    def learn(self, listed: list[str], photos: list[Photo], problems: list[Problem]) -> None:
        """Give each spelling a class. `listed` are the classes that the source declares."""
        uses = Counter(box.label for photo in photos for box in photo.boxes)
        exact = {
            _tidy(name): each for each in self._kept for name in (each.display_name, each.name)
        }
        alike = {_loose(name): label for name, label in exact.items()}
        # A list that has both Cat and cat means two classes; in typed labels it is a slip.
        distinct = Counter(map(_loose, set(listed)))
        last = max(self.ids.values(), default=0)
        for spelling in listed or sorted(uses, key=lambda name: (_loose(name), -uses[name], name)):
            name, loose = _tidy(spelling), _loose(spelling)
            label = exact.get(name) or (alike.get(loose) if distinct[loose] < 2 else None)
            if not label:
                label = exact[name] = alike[loose] = Label(last + len(self._added) + 1, name)
                self._added.append(label)
            self.by_spelling[spelling] = label
        respelled = {name for name in uses if _tidy(name) not in exact}
        for photo in photos:
            for box in photo.boxes:
                if box.label in respelled:
                    message = f"{box.label!r} is taken as {self.by_spelling[box.label].name!r}."
                    problems.append(Problem(photo.annotation, box.line, message, "repaired"))

    def updated(self) -> bytes | None:
        """The file with the new classes added after all that it holds; None if there are none."""
        if not self._added:
            return None
        before = self._file.read_bytes() if self._file.exists() else b""
        gap = b"\n" if before and not before.endswith(b"\n") else b""
        return before + gap + label_map_text(self._added).encode(errors="replace")


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\0", "").split())


def _loose(name: str) -> str:
    # Single letters are classes of their own in both cases, for reading text.
    name = _tidy(name)
    return name.casefold() if len(name) > 1 else name
