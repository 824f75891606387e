"""Keras's `.keras`: a zip archive of the model's config and its weights in HDF5."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from cloudtrain.checkpoints import hdf5
from cloudtrain.checkpoints.archive import Archive
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.interface import BrokenError, Format, NotACheckpointError
from cloudtrain.checkpoints.keras_h5 import verify_weights

CONFIG, METADATA = "config.json", "metadata.json"
WEIGHTS, NUMPY_WEIGHTS = "model.weights.h5", "model.weights.npz"


class KerasZip(Format):
    name = "keras"

    def find(self, folder: Path, names: Collection[str]) -> dict[str, list[str]]:
        return {name: [name] for name in names if name.lower().endswith(".keras")}

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        with path.open("rb") as file:
            whole = Reader(file, path.name)
            if not whole.size:
                raise BrokenError(f"{path.name} is empty")
            if whole.take(len(hdf5.SIGNATURE)) == hdf5.SIGNATURE:  # older Keras wrote plain HDF5
                return verify_weights(whole)

            archive = Archive(path, whole)
            # A save that ends in an exception still leaves a valid archive.
            if not archive.members.keys() & {WEIGHTS, NUMPY_WEIGHTS}:
                raise BrokenError(f"{path.name} holds no weights")
            whole.expect(archive.members.keys() >= {CONFIG, METADATA})
            archive.verify()
            if WEIGHTS in archive.members and (weights := archive.stored(WEIGHTS)):
                with suppress(NotACheckpointError):
                    return verify_weights(weights)
        return None
