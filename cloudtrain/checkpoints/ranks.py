"""Saves to which each process adds files with its rank in their names, and no index."""

import re
from collections import defaultdict
from dataclasses import replace

from cloudtrain.checkpoints import naming
from cloudtrain.checkpoints.checkpoint import Checkpoint

RANK = re.compile(r"(?<![a-z])(?:rank|shard|part|node)[-_]?(\d+)", re.I)


def require_all(found: list[Checkpoint]) -> list[Checkpoint]:
    """Only the save before tells how many ranks there are."""
    series: dict[str, dict[int, list[Checkpoint]]] = defaultdict(lambda: defaultdict(list))
    for checkpoint in found:
        if _ranks([checkpoint]):
            name = naming.parse(RANK.sub("", checkpoint.path))
            series[name.series][name.count or 0].append(checkpoint)

    problems: dict[str, str] = {}
    for saves in series.values():
        # Ranks count from 0. Other numbers are settings, such as a LoRA's rank.
        if not any(0 in _ranks(parts) for parts in saves.values()):
            continue
        before: set[int] = set()
        for _, parts in sorted(saves.items()):
            begun, whole = _ranks(parts), [part for part in parts if not part.problem]
            missing, before = (begun | before | {0}) - _ranks(whole), begun
            if missing:
                problem = f"the part of rank {min(missing)} is missing or broken"
            elif len({part.step for part in whole}) > 1:
                problem = "its ranks' parts are from different steps"
            else:
                continue
            problems |= {part.path: problem for part in whole}
    return [replace(c, problem=problems[c.path]) if c.path in problems else c for c in found]


def _ranks(parts: list[Checkpoint]) -> set[int]:
    return {int(match[1]) for part in parts for file in part.files if (match := RANK.search(file))}
