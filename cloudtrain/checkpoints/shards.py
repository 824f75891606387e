"""Hugging Face's shards: X.safetensors.index.json lists X-00001-of-00002.safetensors, ...

The same goes for PyTorch files, with `.bin`.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from cloudtrain.checkpoints import json_file, naming, safetensors, torch_file
from cloudtrain.checkpoints.interface import BrokenError, Format, UnverifiedError, require


class Shards(Format):
    def __init__(self, name: str, suffix: str) -> None:
        self.name = name
        self._suffix = suffix
        # A variant such as `.fp16` comes after `.index`.
        self._index = re.compile(rf".+\{suffix}\.index(?:\.\w+)?\.json")
        self._shard = re.compile(rf"(.+)-\d{{5}}-of-\d{{5}}\{suffix}")

    def find(self, folder: Path, names: Collection[str]) -> dict[str, list[str]]:
        indexes = filter(self._index.fullmatch, (name for name in names if name.endswith(".json")))
        found = {name: [name] for name in sorted(indexes)}
        free = {name for name in names if name.endswith(self._suffix)}
        for index, files in found.items():
            with suppress(OSError, BrokenError):
                files += free.intersection(json_file.weight_map(folder / index))
                free.difference_update(files)
        # The index is written last. Data sets come in shards too, but never get one.
        for shard in filter(None, map(self._shard.fullmatch, free)):
            index = f"{shard[1]}{self._suffix}.index.json"
            if index in found or naming.says_saved(shard[1]):
                found.setdefault(index, []).append(shard[0])
        return found

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        present = {file.name: file for file in files}
        require(present, path.name)
        listed = json_file.weight_map(path)
        require(present, *sorted(listed))
        if self._suffix != safetensors.SUFFIX:
            shards = [torch_file.read(present[name]).has_checksums for name in listed]
            if not all(shards):
                raise UnverifiedError
            return None
        step = None
        for name, weights in listed.items():
            header = safetensors.read(present[name])
            if not weights.issubset(header.tensors):
                raise BrokenError(f"{name} lacks tensors that {path.name} lists")
            step = header.step if step is None else step
        return step
