"""TensorFlow's `checkpoint` file, which tells a trainer where its newest bundle is.

When it names a path that isn't there, trainers start at step 0 and overwrite the old bundles.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from cloudtrain.basics.files import write_atomically
from cloudtrain.checkpoints import naming

LATEST = "model_checkpoint_path"
KEPT = "all_model_checkpoint_paths"
SAVED_AT = "all_model_checkpoint_timestamps"
PRESERVED_AT = "last_preserved_timestamp"

LINE = re.compile(r'\s*(\w+)\s*:\s*(?:"(.*)"|(\d+(?:\.\d+)?))\s*')
ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")


def point_to(prefix: Path) -> None:
    folder = prefix.parent
    file = folder / "checkpoint"
    state = _read(file)
    listed = state.get(KEPT, [])
    latest = [folder / path for path in state.get(LATEST, [])]
    if len(latest) == 1 and _same(latest[0], prefix) and all(_exists(folder / p) for p in listed):
        return

    names = [re.split(r"[/\\]", path)[-1] for path in listed]
    kept = [*_older(prefix, names), prefix.name]
    lines = [f"{LATEST}: {_quote(prefix.name)}", *(f"{KEPT}: {_quote(name)}" for name in kept)]
    # CheckpointManager goes on rotating the bundles only if their times are carried over.
    if preserved := state.get(PRESERVED_AT):
        times = dict(zip(names, state.get(SAVED_AT, []), strict=False))
        lines += [f"{SAVED_AT}: {times.get(name, preserved[0])}" for name in kept]
        lines += [f"{PRESERVED_AT}: {preserved[0]}"]
    write_atomically(file, "".join(f"{line}\n" for line in lines).encode())


def _older(prefix: Path, listed: list[str]) -> list[str]:
    """The bundles to list before `prefix`, oldest first."""
    own = naming.parse(prefix.name)
    present = {path.name.removesuffix(".index") for path in prefix.parent.glob("*.index")}
    series = {name: n.order for name in present if (n := naming.parse(name)).series == own.series}
    later = {name for name, order in series.items() if order >= own.order}
    # Trainers delete what is listed, so a bundle that a surviving list leaves out stays out.
    names = [name for name in listed if name in present] or sorted(series, key=series.__getitem__)
    return [name for name in dict.fromkeys(names) if name not in later]


def _exists(prefix: Path) -> bool:
    return os.path.isfile(f"{prefix}.index")


def _same(one: Path, other: Path) -> bool:
    return _exists(one) and os.path.realpath(one) == os.path.realpath(other)


def _read(file: Path) -> dict[str, list[str]]:
    """Each field's values; nothing at all where TensorFlow could not parse the file."""
    state: dict[str, list[str]] = {}
    with suppress(FileNotFoundError, UnicodeError):
        for line in filter(str.strip, file.read_text(encoding="utf-8").splitlines()):
            match = LINE.fullmatch(line)
            if not match or match[1] not in (LATEST, KEPT, SAVED_AT, PRESERVED_AT):
                return {}
            state.setdefault(match[1], []).append(match[3] or _unquote(match[2]))
        return state
    return {}


def _unquote(text: str) -> str:
    raw = ESCAPE.sub(lambda m: bytes([int(m[1], 8)]) if len(m[1]) == 3 else m[1], text.encode())
    return os.fsdecode(raw)


def _quote(name: str) -> str:
    plain = set(range(32, 127)) - set(b'"\\')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in os.fsencode(name)) + '"'
