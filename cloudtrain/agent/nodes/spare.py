"""Holding on to the newest whole checkpoint, which a trainer may delete before its next is in."""

import contextlib
import os
import shutil
from pathlib import Path

from cloudtrain import checkpoints
from cloudtrain.agent.place import Place
from cloudtrain.checkpoints import Checkpoint, naming


def keep(place: Place, found: list[Checkpoint]) -> None:
    """By hard links, so not one that is overwritten in place."""
    newest = checkpoints.newest(found)
    if not newest or newest.step is None or naming.parse(newest.path).count is None:
        return
    if (folder := _root(place) / str(newest.step)).exists():
        return
    shutil.rmtree(draft := folder.with_name("draft"), ignore_errors=True)
    for each in found:
        for file in each.files if each.step == newest.step and not each.problem else ():
            _link(place.output_dir / file, draft / file)
    draft.rename(folder)
    for older in set(_root(place).iterdir()) - {folder}:
        shutil.rmtree(older)


def settle(place: Place, *, wanted: bool) -> None:
    """After the run: put back what is missing of it, unless something as good is left."""
    for folder in _root(place).glob("[0-9]*") if wanted else ():
        newest = checkpoints.newest(place.survey(writing=False))
        if newest is None or (newest.step or 0) < int(folder.name):
            for file in filter(Path.is_file, folder.rglob("*")):
                with contextlib.suppress(FileExistsError):
                    _link(file, place.output_dir / file.relative_to(folder))
    shutil.rmtree(_root(place), ignore_errors=True)


def _link(file: Path, link: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    os.link(file, link)


def _root(place: Place) -> Path:
    # In the work folder, since a link can't leave its disk.
    return place.work / ".cloudtrain" / "spare"
