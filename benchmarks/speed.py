"""cloudtrain's commands against their peers', in paired and shuffled rounds. It needs root."""

import argparse
import io
import itertools
import math
import os
import shutil
import statistics
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import speed_up, take_turns, write_files
from benchmarks.stage import link_files, remove, stage

SLOW = 100e6


class Row(NamedTuple):
    title: str
    target: float
    ours: Callable
    peers: dict[str, Callable]  # the target is for the first
    rounds: int = 3
    verb: str | None = None  # of a transfer, whose share is the time beyond that verb's idle run


def startup(on):
    on.client("down", "--discard", "--yes")
    peers = {"ray --help": lambda: on.ray("--help")}
    yield Row("`--help`", 3, lambda: on.cloudtrain("--help"), peers, 9)
    yield Row("`status` with no machine", 3, lambda: on.cloudtrain("status"), peers, 9)


def up(on):
    def ours():
        on.client("down", "--discard", "--yes")
        remove(on.client.folder / ".cloudtrain")
        return on.cloudtrain("up")

    def theirs():
        sample = on.ray("up", "--yes", cluster := on.peers.cluster())
        on.ray("down", "--yes", cluster)
        return sample

    yield Row("`up` for a new project", 2, ours, {"ray up": theirs}, 2)


def edit(on):
    def edited(run):
        word, proof = os.urandom(8).hex(), on.host.home / "proof"
        on.client.write("line.py", f"open({str(proof)!r}, 'w').write({word!r})")
        sample = run()
        assert proof.read_text() == word
        return sample

    on.client.configure(run="python line.py")
    on.ray("up", "--yes", cluster := on.peers.cluster())
    peers = {"ray submit": lambda: edited(lambda: on.ray("submit", cluster, "line.py"))}
    yield Row("`train` after an edit", 2, lambda: edited(lambda: on.cloudtrain("train")), peers, 5)
    on.ray("down", "--yes", cluster)


def first_upload(on, title, target, folder):
    def ours():
        on.reset()
        link_files(folder, on.data)
        return on.upload()

    def theirs():
        remove(on.copy)
        return on.rsync_up(folder)

    return Row(title, target, ours, {"rsync -az": theirs}, verb="train")


def photos(on):
    write_files(folder := on.scratch / "input", 40_000, 8500)
    yield first_upload(on, "40,000 files, 340 MB, incompressible", 3, folder)
    peers = {"rsync -az": lambda: on.rsync_up(folder)}
    yield Row("the same, nothing changed", 1, on.upload, peers, verb="train")


def text(on):
    # Real source code: Python's own library and this environment's.
    roots = (Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib"))
    sources = b"".join(file.read_bytes() for root in roots for file in root.rglob("*.py"))
    stream = io.BytesIO(b"".join(itertools.repeat(sources, 1 + 400_000_000 // len(sources))))
    write_files(folder := on.scratch / "input", 40_000, 8500, stream.read)
    yield first_upload(on, "40,000 files, 340 MB, source code", 3, folder)._replace(rounds=2)


def checkpoint(on):
    folder = on.weights(35, "step-900.pt")
    yield first_upload(on, "a 1 GB checkpoint, up", 3, folder)

    def ours():
        on.reset()
        link_files(folder, on.work / "outputs")
        return on.fetch()

    def theirs():
        remove(home := on.scratch / "fetched")
        return on.rsync_down(home)

    yield Row("a 1 GB checkpoint, down", 3, ours, {"rsync -az": theirs}, verb="fetch")


def next_checkpoint(on):
    folder = on.weights(10, "step-900.pt", "step-1000.pt")

    def ours():
        on.link.cap(math.inf)
        on.reset()
        link_files(folder, on.data)
        (on.data / "step-1000.pt").unlink()
        on.upload()
        shutil.copy2(folder / "step-1000.pt", on.data)
        on.link.cap(SLOW)
        return on.upload()

    def theirs(*options):
        remove(on.copy)
        on.copy.mkdir()
        shutil.copy2(folder / "step-900.pt", on.copy)
        on.link.cap(SLOW)
        return on.rsync_up(folder, *options)

    peers = {"rsync -az": theirs, "rsync -az --fuzzy": lambda: theirs("--fuzzy")}
    yield Row("the next checkpoint, 309 MB, 100 Mbit/s", 4, ours, peers, 2, "train")


def floats(on):
    on.link.cap(SLOW)
    row = first_upload(on, "float weights, 309 MB, 100 Mbit/s", 1.05, on.weights(10, "step-900.pt"))
    yield row._replace(rounds=2)


WITH_RAY = {"startup": startup, "up": up, "edit": edit}
WITH_TORCH = {"checkpoint": checkpoint, "next": next_checkpoint, "floats": floats}
CASES = {**WITH_RAY, "photos": photos, "text": text, **WITH_TORCH}


def play(row, rounds, idle):
    def seconds(samples):
        return [sample.seconds for sample in samples]

    def summary(samples):
        time, size = map(statistics.median, zip(*samples, strict=True))
        return f"{time:.2f} s" + (f", {size / 1e6:.1f} MB" if row.verb else "")

    ours, *others = take_turns([row.ours, *row.peers.values()], rounds or row.rounds)
    whole = statistics.median(seconds(ours))
    share = f"{max(0, 1 - idle[row.verb] / whole):.0%}" if row.verb else ""
    for number, (peer, theirs) in enumerate(zip(row.peers, others, strict=True)):
        ratio = speed_up(seconds(ours), seconds(theirs))
        target = "" if number else f"{row.target}x{', missed' * (ratio < row.target)}"
        cells = row.title, summary(ours), share, f"`{peer}`", summary(theirs), f"{ratio:.2f}x"
        print("|", " | ".join([*cells, target]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default, all")
    parser.add_argument("--rounds", type=int, help="by default 2 to 9, fewer for the long cases")
    asked = parser.parse_args()
    names = asked.cases or CASES.keys()
    if unknown := set(names) - CASES.keys():
        parser.error(f"there is no case {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if os.geteuid():
        parser.error("the network namespaces need root")

    needs = {"with_ray": WITH_RAY.keys() & names, "with_torch": WITH_TORCH.keys() & names}
    with stage(**needs) as on:
        idle = on.idle()
        print("| Case | cloudtrain | Transfer's share | Peer | Its time | Speed-up | Target |")
        print("|---" * 7 + "|", flush=True)
        for name in names:
            on.link.cap(math.inf)
            on.reset()
            for row in CASES[name](on):
                play(row, asked.rounds, idle)
            remove(on.scratch / "input", on.scratch / "fetched", on.copy)


if __name__ == "__main__":
    main()
