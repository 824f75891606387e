"""The report's time, memory and size, and the watcher's work, on very long runs."""

import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cloudtrain.metrics import Watcher
from cloudtrain.records.logs import LogFiles
from tests.samples.metrics.writing import scalar

STEPS = 1_000_000


def events(outputs, tags):
    with (outputs / "events.out.tfevents.1.host").open("wb") as file:
        for step in range(1, STEPS + 1):
            file.write(scalar("loss", step, loss(step), step))
            for tag in range(tags if step % 500 == 0 else 0):
                file.write(scalar(f"layer{tag}/norm", step, random.random(), step))


def log(outputs):
    (folder := outputs / "_cloudtrain/logs").mkdir(parents=True)
    record = '{"id": "run", "command": "", "state": "succeeded", "started": 0, "version": 1}'
    (folder / "run.json").write_text(record)
    with (folder / "run.log").open("w") as file:
        file.writelines(f"step {n} loss {loss(n):.4f}\n" for n in range(1, STEPS + 1))


def loss(step):
    return math.exp(-3 * step / STEPS) + random.random() / 10


def catch_up(outputs):
    watcher, polls = Watcher(outputs, LogFiles(outputs / "_cloudtrain/logs", "run"), 0), 1
    began = time.process_time()
    while watcher.poll(0.05).step != STEPS:
        polls += 1
    return f"{time.process_time() - began:.2f} s"


print("| A million steps | Read | Report | CPU time | Memory | Watcher's CPU to catch up |")
print("|---|---|---|---|---|---|")
for name, write in {
    "events, the loss alone": lambda outputs: events(outputs, 0),
    "events, and 400 tags every 500 steps": lambda outputs: events(outputs, 400),
    "a log": log,
}.items():
    with tempfile.TemporaryDirectory() as scratch:
        (outputs := Path(scratch, "outputs")).mkdir()
        Path(scratch, "cloudtrain.yaml").write_text("run: python -V\n")
        write(outputs)
        read = sum(file.stat().st_size for file in outputs.rglob("*"))
        env = os.environ | {"CLOUDTRAIN_HOME": f"{scratch}/state"}
        command = [sys.executable, "-m", "cloudtrain", "report"]
        process = subprocess.Popen(command, cwd=scratch, env=env, stdout=subprocess.DEVNULL)
        used = os.wait4(process.pid, 0)[2]
        memory, seconds = used.ru_maxrss, used.ru_utime + used.ru_stime
        size = (outputs / "_cloudtrain/report.html").stat().st_size
        figures = f"{read / 1e6:.0f} MB | {size / 1e6:.2f} MB | {seconds:.1f} s"
        print(f"| {name} | {figures} | {memory / 1e3:.0f} MB | {catch_up(outputs)} |", flush=True)
