"""A file or folder that only the `checkpoints` key makes a checkpoint."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cloudtrain.checkpoints import formats
from cloudtrain.checkpoints.interface import (
    BrokenError,
    Check,
    NotACheckpointError,
    UnverifiedError,
)


class Unknown(Check):
    name = "unknown"

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        if not any(file.stat().st_size for file in files):
            raise BrokenError(f"{path.name} is empty")
        # A broken part condemns a folder, but whole parts don't show that none is missing.
        steps = []
        for kind, part, own in formats.parts(files):
            with suppress(NotACheckpointError, UnverifiedError):
                steps.append(kind.verify(part, own))
        raise UnverifiedError(max(filter(None, steps), default=None))
