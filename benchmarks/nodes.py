"""What each added node costs the client: `python -m benchmarks.nodes`."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import CLOUDTRAIN, write_files
from tests.client import Client
from tests.sshd import SshHost

COUNTS, ROUNDS = (1, 2, 4, 8), 3
COMMANDS = ["up", "train", "status", "fetch", "down"]


def cost(client, command):
    """Seconds, and the client's own CPU seconds and peak MB."""
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([CLOUDTRAIN, command], cwd=client.folder, env=client.env, **quiet)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1000


def journey(client):
    costs = []
    for command in COMMANDS:
        client.write("edited.txt", str(time.time()))
        costs.append(cost(client, command))
    return costs


with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
    hosts = [stack.enter_context(SshHost(Path(name, f"host{n}"))) for n in range(max(COUNTS))]
    client = Client(Path(name, "project"), {**os.environ, "CLOUDTRAIN_HOME": f"{name}/state"})
    write_files(client.folder, 1000, 10_000)
    client.configure(run="true").use_all(hosts)("run")
    print("| Nodes |", " | ".join(f"`{each}`" for each in COMMANDS), "| Peak |")
    print("|---" * (len(COMMANDS) + 2) + "|")
    for count in COUNTS:
        client.use_all(hosts[:count])
        rounds = [journey(client) for _ in range(ROUNDS)]
        medians = [
            [*map(statistics.median, zip(*each, strict=True))] for each in zip(*rounds, strict=True)
        ]
        cells = " | ".join(f"{cpu:.2f} ({wall:.1f})" for wall, cpu, _ in medians)
        print(f"| {count} | {cells} | {max(peak for *_, peak in medians):.0f} MB |", flush=True)
