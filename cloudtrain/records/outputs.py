"""What cloudtrain keeps inside a project's outputs folder, the same on laptop and machine."""

import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

OWN = "_cloudtrain"
LOGS = f"{OWN}/logs"
SET_ASIDE = f"{OWN}/set-aside"
ELSEWHERE = f"{OWN}/elsewhere"
BROKEN = f"{OWN}/broken"
NODES = f"{OWN}/nodes"
LINEAGE = f"{OWN}/lineage.json"
WITNESS = ".job-running"
PARTIAL = f"{OWN}/.partial"


def new_id() -> str:
    """A name for a run or a set-aside folder that sorts by time and is never used twice."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(2).hex()}"


def set_aside(outputs: Path, label: str, paths: Iterable[str], origin: Path) -> None:
    """Move `paths`, relative to `origin`, to a place where nothing overwrites them."""
    for path in paths:
        target = outputs / SET_ASIDE / label / path
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(origin / path, target)


def clear(outputs: Path, label: str) -> bool:
    """Set aside all that jobs wrote. False if there was nothing."""
    names = contents(outputs)
    set_aside(outputs, label, names, outputs)
    return bool(names)


def contents(outputs: Path) -> list[str]:
    return [path.name for path in outputs.glob("*") if path.name != OWN]
