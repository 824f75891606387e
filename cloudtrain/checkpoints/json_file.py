"""The JSON objects that describe a checkpoint."""

import json
from pathlib import Path
from typing import Any

from cloudtrain.checkpoints.binary import LARGEST_RECORD, Reader
from cloudtrain.checkpoints.interface import BrokenError


def read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return parse(Reader(file, path.name))


def parse(text: Reader) -> dict[str, Any]:
    text.expect(text.size <= LARGEST_RECORD)
    # Where a damaged length takes in binary data, find out before holding it all.
    text.expect(not any(b"\0" in chunk for chunk in text.at(0).chunks()))
    try:
        value = json.loads(text.take(text.left))
    except (ValueError, RecursionError) as error:
        raise BrokenError(f"{text.what} is {'damaged' if text.size else 'empty'}") from error
    if not isinstance(value, dict):
        raise BrokenError(f"{text.what} is damaged")
    return value


def weight_map(path: Path) -> dict[str, set[str]]:
    """An index of shards: each shard's file name, and the weights in it."""
    places = read(path).get("weight_map")
    if not (places and isinstance(places, dict)):
        raise BrokenError(f"{path.name} lists no shards")
    shards: dict[str, set[str]] = {}
    for weight, place in places.items():
        for name in place if isinstance(place, list) else [place]:
            if not is_file_name(name):
                raise BrokenError(f"{path.name} lists a shard that is no file beside it")
            shards.setdefault(name, set()).add(weight)
    return shards


def is_file_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and 0 < len(name) < 256
        and name.isprintable()
        and not ("/" in name or "\\" in name)
    )
