"""A file or folder that is a checkpoint by its name alone."""

from collections.abc import Sequence
from pathlib import Path

from cloudtrain.checkpoints import folders
from cloudtrain.checkpoints.interface import (
    BrokenError,
    Check,
    UnverifiedError,
)


class Unknown(Check):
    name = "unknown"

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        if not any(file.stat().st_size for file in files):
            raise BrokenError(f"{path.name} is empty")
        if path in files:
            raise UnverifiedError
        # A broken part condemns a folder, but whole parts don't show that none is missing.
        raise UnverifiedError(folders.verify_parts(files).step)
