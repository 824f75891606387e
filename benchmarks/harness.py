"""A project with a real sshd on loopback, and ways to time and weigh commands."""

import contextlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from tests.client import Client
from tests.sshd import SshHost

# As on a user's computer, where modules are compiled once.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
CLOUDTRAIN = str(Path(sys.executable).with_name("cloudtrain"))


@contextlib.contextmanager
def project():
    with tempfile.TemporaryDirectory() as name, SshHost(Path(name, "host")) as host:
        os.environ["CLOUDTRAIN_HOME"] = f"{name}/state"
        client = Client(Path(name, "project"), dict(os.environ))
        client.configure(run="true").use(host)("up")
        yield client, host


def timed(command, **options):
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, timeout=1800, **options)
    assert done.returncode == 0, (command, done.stdout, done.stderr)
    return time.perf_counter() - began


def take_turns(sides, rounds):
    """What each callable returned in each round. A round calls them in a shuffled order."""
    results = [[] for _ in sides]
    for _ in range(rounds):
        for number in random.sample(range(len(sides)), len(sides)):
            results[number].append(sides[number]())
    return results


def speed_up(ours, theirs):
    return statistics.median(other / own for own, other in zip(ours, theirs, strict=True))


def paired(name, ours, theirs, rounds=5):
    """Each callable returns its seconds."""
    times = take_turns([ours, theirs], rounds)
    a, b = map(statistics.median, times)
    print(f"| {name} | {a:.2f} s | {b:.2f} s | {speed_up(*times):.1f}x |", flush=True)


def weighed(client, host, *arguments):
    """Seconds, and the peak MB of the client and of all the agent's processes together."""
    peaks, done = [0], threading.Event()

    def watch():
        while not done.wait(0.1):
            total = 0
            for process in psutil.Process(host.sandbox.pid).children(True):
                with contextlib.suppress(psutil.Error):
                    if "/cloudtrain/agent/" in " ".join(process.cmdline()[:1]):
                        total += process.memory_full_info().pss
            peaks.append(total)

    watcher = threading.Thread(target=watch)
    watcher.start()
    began = time.perf_counter()
    # A fresh parent, since a child's peak starts at that of the process it was forked from.
    measure = (
        "import os, sys; print(os.wait4(os.spawnv(1, sys.argv[1], sys.argv[1:]), 0)[1:][1][2])"
    )
    command = [sys.executable, "-S", "-c", measure, CLOUDTRAIN, *arguments]
    result = subprocess.run(command, cwd=client.folder, capture_output=True, text=True)
    seconds = time.perf_counter() - began
    done.set()
    watcher.join()
    assert "Error" not in result.stderr, result.stderr
    own = int(result.stdout.split()[-1]) / 1000
    return f"{seconds:.1f} s | {own:.0f} MB | {max(peaks) / 1e6:.0f} MB"


def weigh_the_watchers(sandbox, seconds=60):
    """The CPU, with that of their ended children, and the memory of what stays beside a job."""
    found = {}
    for process in psutil.Process(sandbox.pid).children(True):
        with contextlib.suppress(psutil.Error):
            words = [Path(word).stem for word in process.cmdline()]
            for name in {"supervise", "guard", "watchdog"}.intersection(words):
                found.setdefault(name, (process, sum(process.cpu_times()[:4])))
    time.sleep(seconds)
    for name, (process, before) in found.items():
        share = (sum(process.cpu_times()[:4]) - before) / seconds
        print(f"{name}: {share:.2%} of a core, {process.memory_info().rss / 1e6:.0f} MB")


def write_files(folder, count, size, content=os.urandom):
    """Files of random lengths around `size`, a thousand to a folder."""
    chance = random.Random(count)
    for number in range(count):
        if number % 1000 == 0:
            (inner := folder / f"part{number // 1000}").mkdir(parents=True)
        (inner / f"file{number}.dat").write_bytes(content(chance.randrange(2 * size)))
