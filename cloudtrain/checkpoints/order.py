"""Which checkpoint is the newest. File dates play no part: a copy resets them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cloudtrain.checkpoints import naming
from cloudtrain.checkpoints.checkpoint import Checkpoint


def arrange(found: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Sort newest first, fill in the steps that only a name holds, and mark the results."""
    names = {checkpoint.path: naming.parse(checkpoint.path) for checkpoint in found}
    resume_role = min((name.role for name in names.values()), default=None)
    series = defaultdict(list)
    for checkpoint in sorted(found, key=lambda checkpoint: names[checkpoint.path].order):
        series[names[checkpoint.path].series].append(checkpoint)

    ranked = []
    for members in series.values():
        # Where `ckpt-3` holds step 3000, an unreadable `ckpt-4` is newer, and not at step 4.
        counts_steps = all(c.step in (None, names[c.path].count) for c in members)
        rank: float = -1
        for checkpoint in members:
            name = names[checkpoint.path]
            step = name.count if checkpoint.step is None and counts_steps else checkpoint.step
            if step is not None:
                rank = step
            elif name.says_latest:
                rank = math.inf
            resumable = name.role == resume_role
            key = (rank, resumable, name.order)
            ranked.append((key, replace(checkpoint, step=step, resumable=resumable)))
    ranked.sort(key=lambda pair: pair[0], reverse=True)
    return [checkpoint for _, checkpoint in ranked]


def newest(found: Sequence[Checkpoint]) -> Checkpoint | None:
    """The checkpoint to resume from, among `found` in the order that `survey` gave."""
    return next(iter(_usable(found)), None)


def superseded(found: Sequence[Checkpoint]) -> list[Checkpoint]:
    """The complete checkpoints that a later, complete one of the same series makes unnecessary.

    Steps of different series say nothing of age: `fold2/ckpt-200` came after `fold1/ckpt-900`.
    Name and step must also agree, since compiling a Keras model again resets its step.
    """
    last: dict[str, tuple[int, naming.Name]] = {}
    older = []
    for checkpoint in _usable(found):
        if checkpoint.step is not None:
            name = naming.parse(checkpoint.path)
            last_step, last_name = last.setdefault(name.series, (checkpoint.step, name))
            if checkpoint.step < last_step and name.order < last_name.order:
                older.append(checkpoint)
    return older


def _usable(found: Sequence[Checkpoint]) -> list[Checkpoint]:
    return [c for c in found if c.problem is None and c.resumable]
