"""Which checkpoint is the newest. File dates play no part: a copy resets them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cloudtrain.checkpoints import naming
from cloudtrain.checkpoints.checkpoint import Checkpoint

GENERATIONS = 3  # kept of unverified checkpoints, since the newest may prove unusable


def arrange(found: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Sort newest first, fill in the steps that only a name holds, and mark the results."""
    names = {checkpoint.path: naming.parse(checkpoint.path) for checkpoint in found}
    resume_role = min((names[c.path].role for c in found if c.resumable), default=None)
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
            resumable = checkpoint.resumable and name.role == resume_role
            key = (rank, resumable, name.order)
            ranked.append((key, replace(checkpoint, step=step, resumable=resumable)))
    ranked.sort(key=lambda pair: pair[0], reverse=True)
    return [checkpoint for _, checkpoint in ranked]


def newest(found: Sequence[Checkpoint]) -> Checkpoint | None:
    """The checkpoint to resume from, among `found` in the order that `survey` gave."""
    return next((c for c in _usable(found) if not naming.is_companion(c.path)), None)


def superseded(found: Sequence[Checkpoint]) -> list[Checkpoint]:
    """The complete checkpoints that a later, complete one of the same series makes unnecessary.

    Steps of different series say nothing of age: `fold2/ckpt-200` came after `fold1/ckpt-900`.
    Name and step must also agree, since compiling a Keras model again resets its step.
    An unverified checkpoint proves less, so it takes three of them.
    """
    # By series and by `verified`: the newest generations, each as its step and its name.
    newer: dict[tuple[str, bool], list[tuple[int, naming.Name]]] = defaultdict(list)
    older = []
    for checkpoint in _usable(found):
        if (step := checkpoint.step) is None:
            continue
        name = naming.parse(checkpoint.path)
        verified, unverified = (
            sum(step < its_step and name.order < its.order for its_step, its in newer[key])
            for key in ((name.series, True), (name.series, False))
        )
        if (checkpoint.verified and verified) or unverified == GENERATIONS:
            older.append(checkpoint)
        own = newer[name.series, checkpoint.verified]
        if len(own) < (1 if checkpoint.verified else GENERATIONS) and step not in dict(own):
            own.append((step, name))
    return older


def _usable(found: Sequence[Checkpoint]) -> list[Checkpoint]:
    return [c for c in found if c.problem is None and c.resumable]
