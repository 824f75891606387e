"""What a checkpoint format provides. `formats.FORMATS` lists the formats."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path


class BrokenError(Exception):
    """The checkpoint is not whole; the message says why in a few plain words."""


class NotACheckpointError(Exception):
    """The file only has a checkpoint's suffix, as a data set in HDF5 does."""


class UnverifiedError(Exception):
    """Nothing is seen to be wrong, but the format gives no way to be sure."""

    def __init__(self, step: int | None = None) -> None:
        self.step = step


def require(names: Collection[str], *needed: str) -> None:
    for name in needed:
        if name not in names:
            raise BrokenError(f"{name} is missing")


class Check(ABC):
    name: str

    @abstractmethod
    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        """Return the step that the contents hold, if any, or raise one of the errors above."""


class Format(Check):
    @abstractmethod
    def find(self, folder: Path, names: Collection[str]) -> Mapping[str, Sequence[str]]:
        """Group a folder's file names: the name that the framework loads, and its files."""

    def point_to(self, path: Path) -> None:
        """Make a trainer that looks by itself find `path`. Most formats keep no pointer."""
        return
