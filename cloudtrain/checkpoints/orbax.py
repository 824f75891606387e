"""Orbax's folders: a plain checkpointer's, or a manager's step with a folder for each item."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from cloudtrain.checkpoints import json_file, ocdbt, steps, zarr
from cloudtrain.checkpoints.binary import LARGEST_RECORD
from cloudtrain.checkpoints.interface import BrokenError, Check, UnverifiedError, require

SUMMARY, TREE, COMMITTED = "_CHECKPOINT_METADATA", "_METADATA", "commit_success.txt"
JSON_FILE = re.compile(r"(?:[^/]+/)?(?:_sharding|_strings\.json|array_metadatas/process_\d+)")
TREE_HANDLER = re.compile(r"orbax\..*\.(?:Standard|(?:Base)?PyTree)(?:Checkpoint)?Handler")
JSON_HANDLER = re.compile(r"orbax\..*\.Json(?:Checkpoint)?Handler")
ARRAY_TYPES = ("jax.Array", "np.ndarray", "scalar")


def is_folder(names: Collection[str]) -> bool:
    return SUMMARY in names or (TREE in names and (ocdbt.MANIFEST in names or "_sharding" in names))


class Orbax(Check):
    name = "orbax"

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        names = {file.relative_to(path).as_posix(): file for file in files}
        if COMMITTED in names:  # older versions wrote neither
            require(names, SUMMARY)
        verified = SUMMARY in names
        for folder, handler in _items(names).items() if verified else ():
            if TREE_HANDLER.fullmatch(handler):
                require(names, folder + TREE)
                continue
            own = [
                n for n in names if n.startswith(folder) and n not in (SUMMARY, folder + COMMITTED)
            ]
            if not own:
                raise BrokenError(f"the item {folder[:100].rstrip('/')!a} is missing")
            if JSON_HANDLER.fullmatch(handler):
                for name in own:
                    _require_json(names[name], name)
            elif folder + TREE not in names:
                verified = False
        for name in filter(JSON_FILE.fullmatch, names):
            json_file.read(names[name])

        found = []
        for name in sorted(name for name in names if name.rpartition("/")[2] == TREE):
            try:
                found.append(_verify_tree(names, name.removesuffix(TREE)))
            except UnverifiedError as error:
                found.append(error.step)
                verified = False
        step = max(filter(None, found), default=None)
        if not verified:
            raise UnverifiedError(step)
        return step


def _items(names: Mapping[str, Path]) -> dict[str, str]:
    """The class that wrote each item, by the prefix of the item's files."""
    summary = json_file.read(names[SUMMARY])
    if not summary.get("commit_timestamp_nsecs"):
        raise BrokenError("it was not written to the end")
    handlers = summary.get("item_handlers")
    if isinstance(handlers, dict):
        return {f"{item}/": str(handler) for item, handler in handlers.items()}
    return {"": str(handlers)}


def _require_json(path: Path, what: str) -> None:
    try:
        if path.stat().st_size < LARGEST_RECORD:
            json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BrokenError(f"{what} is damaged") from error


def _verify_tree(names: Mapping[str, Path], folder: str) -> int | None:
    tree = json_file.read(names[folder + TREE])
    leaves = tree.get("tree_metadata")
    expected = sum(map(_is_array, leaves.values())) if isinstance(leaves, dict) else 0
    is_packed = tree.get("use_ocdbt", folder + ocdbt.MANIFEST in names)
    if is_packed and (expected or folder + ocdbt.MANIFEST in names):
        values = ocdbt.Store(names, folder).values
    else:
        own = {name.removeprefix(folder): names[name] for name in names if name.startswith(folder)}
        values = {key: _if_small(file) for key, file in own.items()}
    arrays = zarr.arrays(values)
    if len(arrays) < expected:
        raise BrokenError(f"arrays that {folder}{TREE} lists are missing")
    # Else a chunk of zeros is left out.
    if tree.get("store_array_data_equal_to_fill_value"):
        for name, array in arrays.items():
            zarr.require_chunks(values, name, array)
    step = steps.find_flattened({name: zarr.integer(values, name, arrays[name]) for name in arrays})
    if not is_packed:  # nothing says how long a chunk's file should be
        raise UnverifiedError(step)
    return step


def _is_array(leaf: object) -> bool:
    match leaf:
        case {"value_metadata": {"value_type": kind, "skip_deserialize": False}}:
            return kind in ARRAY_TYPES
    return False


def _if_small(file: Path) -> bytes | None:
    return file.read_bytes() if file.stat().st_size <= 4096 else None
