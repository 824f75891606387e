"""A first `run` on the simulated AWS, against its own phases: `python -m benchmarks.first_run`.

Runs with no stack, with no data and with neither give each phase's time by difference.
"""

import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import CLOUDTRAIN, take_turns, timed
from tests.client import Client
from tests.rig import Rig, environment


def first_run(data, stack):
    with tempfile.TemporaryDirectory() as name, Rig(Path(name, "rig")) as rig:
        # A new machine has nothing in uv's cache.
        environment.uv_cache = lambda folder: Path(name, "uv")
        env = {**os.environ, **rig.env, "CLOUDTRAIN_HOME": f"{name}/state"}
        machine = {"provider": "aws", "gpu": "none", "instance_type": "m5.large"}
        client = Client(Path(name, "project"), env)
        client.configure(run="true", stack=stack, machine=machine)
        for file in data:
            (client.folder / file.name).hardlink_to(file)
        os.sync()
        seconds = timed([CLOUDTRAIN, "run", "--yes"], cwd=client.folder, env=env)
        assert rig.leaked() == []
        return seconds


with tempfile.TemporaryDirectory() as folder:
    files = [Path(folder, f"shard{number}.tfrecord") for number in range(10)]
    for file in files:
        file.write_bytes(os.urandom(100 * 10**6))
    sides = [partial(first_run, d, s) for d in ([], files) for s in ("none", "tensorflow")]
    times = take_turns(sides, int([*sys.argv, 3][1]))
bare, with_stack, with_data, whole = map(statistics.median, times)
chain, in_turn = max(with_stack, with_data), with_stack + with_data - bare
print(f"renting, the agent, the job and `down`: {bare:.1f} s")
print(f"the stack: {with_stack - bare:.1f} s; the data: {with_data - bare:.1f} s")
print(f"one after another: {in_turn:.1f} s; the longest chain: {chain:.1f} s")
print(f"the whole run: {whole:.1f} s, {whole / chain - 1:.0%} over the chain (target: 15%)")
