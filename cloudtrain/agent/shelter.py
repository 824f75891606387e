"""Keeping what was set aside from a job that empties its outputs folder."""

import contextlib
import os
import shutil
from pathlib import Path

from cloudtrain.agent.place import Place
from cloudtrain.records import outputs


def build(place: Place) -> None:
    """Hard links cost no space, and outlive the deletion of the originals."""
    own = place.output_dir / outputs.OWN
    if (place.output_dir / outputs.SET_ASIDE).exists():
        with contextlib.suppress(OSError):
            shutil.copytree(own, _folder(place), copy_function=os.link, dirs_exist_ok=True)
            (own / outputs.WITNESS).touch()


def take_down(place: Place) -> None:
    own, folder = place.output_dir / outputs.OWN, _folder(place)
    if not folder.exists():
        return
    # With the witness still there, whatever is missing was deleted by the user, on purpose.
    if not (own / outputs.WITNESS).exists():
        for file in [file for file in folder.rglob("*") if file.is_file()]:
            if not (target := own / file.relative_to(folder)).exists():
                os.renames(file, target)
    shutil.rmtree(folder, ignore_errors=True)
    (own / outputs.WITNESS).unlink(missing_ok=True)


def _folder(place: Place) -> Path:
    # In the work folder, since a link can't leave its disk.
    return place.work / ".cloudtrain" / "shelter"
