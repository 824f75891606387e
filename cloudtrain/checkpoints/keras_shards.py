"""Keras weights saved with `max_shard_size`: NAME.weights.json lists NAME_00000.weights.h5, ..."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from cloudtrain.checkpoints import json_file, naming
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.interface import Format, NotACheckpointError, require
from cloudtrain.checkpoints.keras_h5 import verify_weights

SUFFIX = ".weights.json"
SHARD = re.compile(r"(.+)_\d{5}\.weights\.h5")


class KerasShards(Format):
    name = "keras-shards"

    def find(self, folder: Path, names: Collection[str]) -> dict[str, list[str]]:
        # The list is written last. Until then only an earlier list shows that these are shards.
        series = {naming.parse(name).series for name in names if name.endswith(SUFFIX)}
        found: dict[str, list[str]] = {}
        for shard in filter(None, map(SHARD.fullmatch, names)):
            listing = shard[1] + SUFFIX
            if naming.parse(listing).series in series:
                found.setdefault(listing, [listing] if listing in names else []).append(shard[0])
        return found

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        present = {file.name: file for file in files}
        require(present, path.name)
        steps = []
        for name in sorted(json_file.weight_map(path)):
            require(present, name)
            with present[name].open("rb") as file, suppress(NotACheckpointError):
                steps.append(verify_weights(Reader(file, name)))
        return max(filter(None, steps), default=None)
