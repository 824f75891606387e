"""Each command on a small project: `python -m benchmarks.commands`."""

import statistics
import time

from benchmarks.harness import CLOUDTRAIN, project, timed
from cloudtrain import Project
from cloudtrain.console import Console

with project() as (client, host):
    api = Project(client.folder, Console(quiet=True))

    def cli(*arguments):
        return timed([CLOUDTRAIN, *arguments], cwd=client.folder)

    def call(name):
        began = time.perf_counter()
        getattr(api, name)()
        return time.perf_counter() - began

    print("| Command | CLI | Python |\n|---|---|---|")
    names = ["up", "train", "status", "logs", "checkpoints", "fetch", "stop", "down", "run"]
    for name in names:
        medians = []
        for way in (cli, call):
            times = []
            for _ in range(5):
                api.up() if name != "run" else None
                client.write("edited.py", str(time.time())) if name == "train" else None
                times.append(way(name))
            medians.append(f"{statistics.median(times):.2f} s")
        print(f"| `{name}` | {' | '.join(medians)} |", flush=True)
