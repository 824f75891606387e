"""What backups and limits take from a CPU-bound trainer: `python -m benchmarks.backups [SECONDS]`.

The simulated machine gets one core, so every moment that the agent works, the trainer waits.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import xxhash
import zstandard

from benchmarks.harness import weigh_the_watchers
from tests.client import Client
from tests.on_aws import calls, instance, on, wait_for_backup
from tests.rig import Rig

SAVES, MEGABYTES, PIECE = 4, 200, 4 << 20
SECONDS = int(sys.argv[1]) if sys.argv[1:] else 100
TRAINER = f"""
import json, os, time
began = time.time()
for step in range(1, {SAVES} + 1):
    size = {MEGABYTES} * 10**6
    tensor = dict(dtype="U8", shape=[size], data_offsets=[0, size])
    head = json.dumps(dict(w=tensor)).encode()
    with open(f"outputs/step-{{step}}.safetensors", "wb") as file:
        file.write(len(head).to_bytes(8, "little") + head + os.urandom(size))
    while time.process_time() < step * {SECONDS / SAVES}:
        sum(range(100_000))
print("waited", time.time() - began - time.process_time())
"""


def bare_work(s3, folder):
    """The CPU seconds to read, hash, compress and send the same files, and nothing else."""
    s3.create_bucket(Bucket="floor")
    began = time.thread_time()
    for path in folder.glob("*.safetensors"):
        with path.open("rb") as file:
            while block := file.read(PIECE):
                xxhash.xxh3_128_digest(block)
                s3.put_object(Bucket="floor", Key="piece", Body=zstandard.compress(block, 1))
    return time.thread_time() - began


def waited_in(log):
    return float(re.search(r"waited (\S+)", log)[1])


def alone():
    """What the trainer waits anyway: for the disk, and for the host of a virtual machine."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "outputs").mkdir()
        command = ["taskset", "-c", str(first), sys.executable, "-c", TRAINER]
        return waited_in(subprocess.check_output(command, cwd=folder, text=True))


first, *others = psutil.Process().cpu_affinity()
anyway = alone()
print(f"With no cloudtrain, the trainer waited {anyway:.1f} s")
print("| Machine | Trainer waited | Hashing and sending | Beyond both |\n|---|---|---|---|")
for spot in (False, True):
    with tempfile.TemporaryDirectory() as name, Rig(Path(name, "rig")) as rig:
        client = Client(Path(name, "project"), {**os.environ, **rig.env, "CLOUDTRAIN_HOME": name})
        client.write("train.py", TRAINER)
        on(client.configure(run="true"), spot=spot, gpu="none", instance_type="m5.large")
        # What is done once for a machine, such as storing the agent, is no part of a backup.
        client("run", "--yes", "--detach")
        wait_for_backup(rig, lambda run: run.state == "succeeded")
        for process in psutil.Process(instance(rig).pid).children(True):
            process.cpu_affinity([first])
        for thread in psutil.Process().threads():
            os.sched_setaffinity(thread.id, others)
        client.configure(run="python train.py")("train", "--detach")
        time.sleep(SECONDS)
        wait_for_backup(rig, lambda run: run.state == "succeeded" and run.saved_step == SAVES)
        packs = [c.params["Key"] for c in calls(rig, "PutObject") if "packs/" in c.params["Key"]]
        assert len(packs) == len(set(packs))
        waited = waited_in(client("logs").out)
        (outputs,) = instance(rig).home.glob("cloudtrain/projects/*/work/outputs")
        floor = bare_work(rig.client("s3"), outputs)
        kind = "spot" if spot else "on-demand"
        beyond = (waited - anyway - floor) / SECONDS
        print(f"| {kind} | {waited:.1f} s | {floor:.1f} s | {beyond:.1%} |")
        os.sched_setaffinity(0, [first, *others])
        client.configure(run="sleep 600")("train", "--resume", "--detach")
        wait_for_backup(rig, lambda run: run.state == "running")
        weigh_the_watchers(instance(rig), 20)
