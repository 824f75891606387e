"""Which files a running job is in the middle of writing."""

import contextlib
import os
import re
from collections.abc import Iterable

import psutil

from cloudtrain.agent import processes
from cloudtrain.agent.journal import RunFolder
from cloudtrain.agent.place import Place
from cloudtrain.transfer.manifest import Manifest

# These only grow, so their start is of use as it is.
_STREAM = re.compile(r".*(\.(log|out|csv|tsv|jsonl)|tfevents[^/]*)", re.S)


def unfinished(place: Place, files: Manifest) -> set[str]:
    """Those of `files` that are open for writing, or have changed since they were described."""
    modes, found = _open_files(place), set()
    for path, entry in files.items():
        if path.endswith("/") or _STREAM.fullmatch(path):
            continue
        try:
            status = os.stat(f"{place.work}/{path}")
        except FileNotFoundError:
            found.add(path)
            continue
        mode = modes.get((status.st_dev, status.st_ino))
        changed = (status.st_size, status.st_mtime_ns) != (entry.size, entry.mtime_ns)
        if mode != "a" and (mode or changed):
            found.add(path)
    return found


def open_for_writing(place: Place, paths: Iterable[str]) -> set[str]:
    modes, found = _open_files(place), set()
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(f"{place.work}/{path}")
            if (status.st_dev, status.st_ino) in modes:
                found.add(path)
    return found


def _open_files(place: Place) -> dict[tuple[int, int], str]:
    modes, folder = {}, RunFolder.latest(place)
    for process in processes.of_run(folder.id, folder.supervisor()) if folder else ():
        with contextlib.suppress(psutil.Error):
            for file in process.open_files():
                with contextlib.suppress(OSError):
                    if file.mode != "r":
                        status = os.stat(file.path)
                        modes[status.st_dev, status.st_ino] = file.mode[0]
    return modes
