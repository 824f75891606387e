"""The checkpoint that training starts from: its prefix, and what kind it is."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass

from cloudtrain.basics.words import names_text
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.bundle_index import read_index
from cloudtrain.checkpoints.interface import BrokenError
from cloudtrain.detection.paths import PathError, Places, is_within
from cloudtrain.transfer.names import fold

_PART = re.compile(r"\.(index|meta|data-[\d?*]+(-of-[\d?*]+)?)$", re.IGNORECASE)
# How the first variable names begin in a whole detector, and in a TF2 backbone.
_DETECTOR = ("model/_feature_extractor", "FeatureExtractor/", "FirstStageFeatureExtractor/")
_BACKBONE = "feature_extractor/"


@dataclass
class Kind:
    is_tf1: bool
    is_detector: bool | None


def locate_checkpoint(places: Places, path: str, model_dir: str) -> str:
    path = _PART.sub("", path)
    if any(is_within(fold(reading), fold(model_dir)) for reading in places.direct(path)[:1]):
        raise _in_model_dir(model_dir)
    prefixes = _prefixes(places.uploaded)
    found = places.locate(path, _prefixes_and_folders, prefixes.__contains__)
    if found in prefixes or places.is_provided(found):
        return found
    within = [prefix for prefix in prefixes if is_within(prefix, found)]
    within = [prefix for prefix in within if posixpath.dirname(prefix) == found] or within
    series = {re.sub(r"\d+$", "", prefix) for prefix in within}
    if len(series) != 1:
        choices = names_text(sorted(within or prefixes))
        raise PathError(f"could be any of {choices}. Write the one that you mean.")
    return max(within, key=lambda prefix: (len(prefix), prefix))


def read_kind(places: Places, prefix: str) -> Kind:
    """Also proves that the checkpoint has all its parts."""
    if f"{prefix}.index" not in places.uploaded:
        if prefix in places.uploaded:  # the single file of TensorFlow before 0.12
            return Kind(is_tf1=True, is_detector=None)
        raise _incomplete(f"{prefix}.index is missing")
    try:
        with (places.root / f"{prefix}.index").open("rb") as file:
            shards, tensors = read_index(Reader(file, f"{prefix}.index"))
    except BrokenError as error:
        raise _incomplete(str(error)) from error
    ends: dict[int, int] = {}
    for tensor in tensors:
        ends[tensor.shard] = max(ends.get(tensor.shard, 0), tensor.offset + tensor.size)
    for shard, end in ends.items():
        data = f"{prefix}.data-{shard:05}-of-{shards:05}"
        if data not in places.uploaded:
            raise _incomplete(f"{data} is missing or left out of the upload")
        if (places.root / data).stat().st_size < end:
            raise _incomplete(f"{data} is cut short")
    names = [tensor.name for tensor in tensors]
    is_tf1 = "_CHECKPOINTABLE_OBJECT_GRAPH" not in names
    if any(name.startswith(_DETECTOR) for name in names):
        return Kind(is_tf1, is_detector=True)
    return Kind(is_tf1, False if any(name.startswith(_BACKBONE) for name in names) else None)


def _prefixes(files: Iterable[str]) -> set[str]:
    prefixes = {
        _PART.sub("", file) for file in files if _PART.search(file) or file.endswith(".ckpt")
    }
    # Pretrained models come with a SavedModel too, whose variables are no starting point.
    return {prefix for prefix in prefixes if not prefix.endswith("variables/variables")}


def _prefixes_and_folders(files: Iterable[str]) -> set[str]:
    names = _prefixes(files)
    for name in list(names):
        while name := name.rpartition("/")[0]:
            names.add(name)
    return names


def _in_model_dir(model_dir: str) -> PathError:
    return PathError(
        f"lies in the model folder {model_dir}/, where training deletes old checkpoints. To carry "
        "on, use `cloudtrain train --resume`; to start anew from it, copy it to another folder."
    )


def _incomplete(cause: str) -> PathError:
    return PathError(f"is not a whole checkpoint: {cause}. Download or copy it again.")
