"""Walks the outputs folder, and says by names alone what may be a checkpoint."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cloudtrain.checkpoints import formats, naming, orbax, trainer
from cloudtrain.checkpoints.distributed import Distributed
from cloudtrain.checkpoints.folders import DistributedFolder
from cloudtrain.checkpoints.interface import Check
from cloudtrain.checkpoints.pattern import Pattern
from cloudtrain.checkpoints.pytorch import PyTorch
from cloudtrain.checkpoints.unknown import Unknown


class Candidate(NamedTuple):
    kind: Check
    path: str
    files: list[str]
    matched: bool
    """Whether the pattern names it."""


def candidates(
    outputs: Path, skip: Collection[str], pattern: Pattern | None
) -> Iterator[Candidate]:
    tree = _Tree(outputs, skip)
    waiting = [("", False)]
    while waiting:
        place, among_trainers = waiting.pop()
        path = place[:-1]
        names, folders = tree.entries(place)
        matched = bool(path and pattern and pattern.matches(path, is_folder=True))
        kind = _folder_kind(outputs, path, names, among_trainers) or (
            Unknown() if matched else None
        )
        if kind:
            files = sorted([*(place + name for name in names), *tree.files_under(folders)])
            matched = matched or bool(pattern and any(map(pattern.matches, files)))
            if matched or (files and not naming.is_temporary(path)):
                yield Candidate(kind, path, files, matched)
        else:
            yield from _in_folder(outputs, place, names, pattern)
            # A pattern is the way out for a script whose folders only look like the Trainer's.
            inner = (outputs / folder for folder in folders)
            among_trainers = trainer.wrote(inner, beyond_doubt=bool(pattern))
            waiting += [(folder, among_trainers) for folder in folders]


def _folder_kind(outputs: Path, path: str, names: set[str], among_trainers: bool) -> Check | None:
    """How to check a folder that is one checkpoint as a whole."""
    if not path:
        return None
    if orbax.is_folder(names):
        return orbax.Orbax()
    if trainer.FOLDER.fullmatch(path.rpartition("/")[2]):
        if among_trainers:
            return trainer.Trainer()
        if any(map(trainer.WEIGHTS.fullmatch, names)):  # from `save_pretrained`, or Accelerate
            return Unknown()
    if trainer.is_renamed(names):
        return trainer.Trainer()
    return DistributedFolder() if Distributed().find(outputs / path, names) else None


def _in_folder(
    outputs: Path, place: str, names: set[str], pattern: Pattern | None
) -> Iterator[Candidate]:
    for kind, name, own in formats.claim(outputs / place, names):
        path, files = place + name, sorted(place + file for file in own)
        matched = bool(pattern and any(map(pattern.matches, [path, *files])))
        if matched or not naming.is_temporary(path):
            yield Candidate(kind, path, files, matched)
    if pattern:
        for path in filter(pattern.matches, (place + name for name in names)):
            # People save PyTorch files under any suffix. What is none ends up as `Unknown`.
            yield Candidate(PyTorch(), path, [path], matched=True)


class _Tree:
    """Folders are given as the prefix of the paths in them."""

    def __init__(self, outputs: Path, skip: Collection[str]) -> None:
        self._outputs = outputs
        self._skip = skip
        self._roots = [Path(os.path.realpath(outputs))]

    def files_under(self, folders: list[str]) -> Iterator[str]:
        waiting = folders.copy()
        while waiting:
            place = waiting.pop()
            names, inner = self.entries(place)
            waiting += inner
            yield from (place + name for name in names)

    def entries(self, place: str) -> tuple[set[str], list[str]]:
        """The names of a folder's regular files, and its folders."""
        names, folders = set(), []
        with suppress(OSError), os.scandir(self._outputs / place) as entries:
            for entry in entries:
                with suppress(OSError):
                    if entry.is_file():
                        names.add(entry.name)
                    elif entry.is_dir() and place + entry.name not in self._skip:
                        if entry.is_symlink() and not self._add_root(entry.path):
                            continue
                        folders.append(f"{place}{entry.name}/")
        return names, folders

    def _add_root(self, link: str) -> bool:
        """Accept a link to another disk, but not one that would show a folder twice."""
        target = Path(os.path.realpath(link))
        if any(target.is_relative_to(root) or root.is_relative_to(target) for root in self._roots):
            return False
        self._roots.append(target)
        return True
