"""Keras models and weights in HDF5: `.h5`, `.weights.h5` and `.hdf5`."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from cloudtrain.checkpoints import hdf5, json_file
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.interface import Format, NotACheckpointError

# BackupAndRestore keeps the epoch in a file beside the weights.
BACKUP, BACKUP_EPOCH = "latest.weights.h5", "training_metadata.json"

KERAS_GROUPS = {
    "/vars",
    "/layers",
    "/optimizer",
    "/model_weights",
    "/_layer_checkpoint_dependencies",
}
KERAS_ATTRIBUTES = {"keras_version", "layer_names", "layer_names0"}
ITERATIONS = re.compile(
    r"/\w*optimizer(?:/inner_optimizer)?/vars/0"  # an optimizer's first variable
    r"|/optimizer_weights/(?:.*/)?iter(?:ations?)?(?::0)?"  # the older whole-model layout
)


class KerasH5(Format):
    name = "hdf5"

    def find(self, folder: Path, names: Collection[str]) -> dict[str, list[str]]:
        found = {name: [name] for name in names if name.lower().endswith((".h5", ".hdf5"))}
        if BACKUP in found and BACKUP_EPOCH in names:
            found[BACKUP].append(BACKUP_EPOCH)
        return found

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        if (epoch := path.with_name(BACKUP_EPOCH)) in files:
            json_file.read(epoch)
        with path.open("rb") as file:
            return verify_weights(Reader(file, path.name))


def verify_weights(file: Reader) -> int | None:
    """Check the structure, and return the optimizer's iteration count if it has counted any."""
    try:
        contents = hdf5.read(file)
    except hdf5.NewerLayoutError:
        return None
    if not (contents.groups & KERAS_GROUPS or contents.root_attributes & KERAS_ATTRIBUTES):
        raise NotACheckpointError
    counts = [count for path, count in contents.integers.items() if ITERATIONS.fullmatch(path)]
    return max(counts, default=0) or None
