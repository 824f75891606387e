"""An `input_path`: one TFRecord file, or a pattern for its shards."""

import re
from collections.abc import Iterable

from cloudtrain.basics.words import names_text
from cloudtrain.detection.paths import SHARD, PathError, Places, matching

_COUNT = re.compile(r"@(\d{1,5})(?=(\.\w+)?$)")
_RECORD = re.compile(r"\.(tf)?rec(ord)?s?\b")
_WORDS = {True: {"train", "training"}, False: {"val", "valid", "validation", "eval", "test"}}


def plain_files(files: Iterable[str]) -> list[str]:
    return [file for file in files if not file.endswith("/")]


def locate_records(places: Places, path: str, *, training: bool) -> str:
    def is_likely(file: str) -> bool:
        words = re.findall("[a-z]+", file.lower())
        sides = [word for word in words if word in _WORDS[True] | _WORDS[False]]
        return bool(_RECORD.search(file.lower()) and sides and sides[-1] in _WORDS[training])

    if len([part for part in path.split(",") if _RECORD.search(part.lower())]) > 1:
        raise PathError('is several paths in one. Write a list, as in ["a.record", "b.record"].')
    # TensorFlow's open-source build does not know the `name@10` form.
    path = _COUNT.sub(lambda count: f"-?????-of-{int(count[1]):05}", path)
    pattern = places.locate(path, plain_files, is_likely)
    if not places.is_provided(pattern):
        _check(places, pattern, matching(pattern, plain_files(places.uploaded)))
    return pattern


def _check(places: Places, pattern: str, files: list[str]) -> None:
    if not files or ("[" in pattern and pattern in files):
        raise PathError(f"is {pattern}, in which TensorFlow reads [ as a wildcard. Rename it.")
    if not any((places.root / file).stat().st_size for file in files):
        raise PathError("is empty. Make the records again with `cloudtrain dataset`.")
    counts: dict[tuple[str, str], str] = {}
    for file in files:
        if shard := SHARD.search(file):
            ends = file[: shard.start()], file[shard.end() :]
            if counts.setdefault(ends, shard[2]) != shard[2]:
                raise PathError(
                    f"matches a set of {int(counts[ends])} shards and a set of {int(shard[2])}, "
                    "so photos would be read twice. Remove the older set."
                )
    wanted = (
        f"{before}-{index:05}-of-{count}{after}"
        for (before, after), count in counts.items()
        for index in range(int(count))
    )
    # Some scripts number their shards from 1.
    from_one = any((shard := SHARD.search(file)) and shard[1] == shard[2] for file in files)
    missing = sorted(set(matching(pattern, wanted)) - set(files))
    if missing := [name for name in missing if not (from_one and "-00000-of-" in name)]:
        raise PathError(
            f"lacks {names_text(missing)}. Put back what is missing or left out of the upload, "
            "or make the records again."
        )
