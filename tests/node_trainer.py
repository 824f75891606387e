"""A stand-in for one rank of a distributed job: each saves its own part of every checkpoint."""

import argparse
import os
import shutil
import signal
import socket
import sys
import threading
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=2)
parser.add_argument("--keep", type=int, default=100)
parser.add_argument("--hold", action="store_true", help="then wait for SIGTERM, and save once more")
parser.add_argument("--fail", type=int, help="the rank that raises an error")
parser.add_argument("--stall", type=int, help="the rank that never finishes its last part")
parser.add_argument("--resume")
args = parser.parse_args()

outputs = Path(os.environ["CLOUDTRAIN_OUTPUT_DIR"])
rank, nodes = int(os.environ["CLOUDTRAIN_NODE_RANK"]), int(os.environ["CLOUDTRAIN_NODES"])
stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stop.set())


def part(step, rank):
    return outputs / f"step-{step}-rank{rank}.keras"


def save(step):
    with part(step, rank).open("wb") as file, open("weights.bin", "rb") as weights:
        if args.stall == rank and step == args.steps:
            print("stalling")
            stop.wait()
        shutil.copyfileobj(weights, file)
    part(step - args.keep, rank).unlink(missing_ok=True)
    print("step", step)


step = int(Path(args.resume).name.split("-")[1]) if args.resume else 0
assert not step or all(part(step, each).is_file() for each in range(nodes))
assert not step or Path(os.environ["CLOUDTRAIN_CHECKPOINT"]).is_file()
print("starting at step", step)
(outputs / "who.txt").write_text(f"rank {rank}")
while step < args.steps:
    step += 1
    save(step)
if args.fail is not None:
    # It fails only once rank 0 has come this far too.
    master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    listener = socket.create_server(master) if rank == 0 else None
    while args.fail == rank and not stop.wait(0.05):
        with socket.socket() as line:
            if not line.connect_ex(master):
                raise MemoryError("out of memory")
if args.hold:
    print("holding")
    while not stop.wait(0.05):
        pass
    save(step + 1)
    sys.exit(143)
