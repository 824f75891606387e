"""Listing a folder's files, following links."""

import os
import stat
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple


class Status(NamedTuple):
    """What we need of a stat_result, in a third of the memory."""

    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int
    st_mode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Status":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode)


# Takes a path, with a final slash for a folder, and says whether to leave it out.
Skip = Callable[[str], bool]
Listing = dict[str, Status]


def walk(
    root: Path, start: str = "", skip: Skip = lambda path: False, most: int | None = None
) -> Listing:
    """The regular files and empty folders below `root / start`; `start` ends with a slash."""
    return dict(islice(scan(root, start, skip), most))


def scan(
    root: Path, start: str = "", skip: Skip = lambda path: False
) -> Iterator[tuple[str, Status]]:
    """As `walk`, one at a time."""

    def visit(folder: str, above: frozenset[str]) -> Iterator[tuple[str, Status]]:
        real = os.path.realpath(root / folder)
        if real in above:
            return
        try:
            with os.scandir(real) as found:
                children = sorted(found, key=lambda child: child.name)
            if not children and folder != start:
                yield folder, Status.of(os.stat(real))
        except (FileNotFoundError, NotADirectoryError):
            return
        for child in children:
            path = folder + child.name
            try:
                status = child.stat()
            except OSError:
                # Deleted just now, or a link that leads nowhere.
                if child.is_symlink() or not os.path.lexists(child) or skip(path):
                    continue
                raise
            if stat.S_ISDIR(status.st_mode):
                if not skip(path + "/"):
                    yield from visit(path + "/", above | {real})
            elif stat.S_ISREG(status.st_mode) and not skip(path):
                yield path, Status.of(status)

    # A link to a folder above the project would otherwise pull in all its neighbours.
    return visit(start, frozenset(map(str, root.resolve().parents)))


def signature(status: Status | os.stat_result) -> tuple[int, int, int]:
    """Changes whenever the file is written or replaced."""
    # Windows lists no inode with a folder, but there ctime tells a replaced file too.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
