"""A stand-in for a training script: counts steps and saves a real Keras file at each."""

import argparse
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=3)
parser.add_argument("--keep", type=int, default=100)
parser.add_argument("--exit", type=int, default=0)
parser.add_argument("--hold", action="store_true", help="then wait for SIGTERM, and save once more")
args = parser.parse_args()

outputs = Path(os.environ["CLOUDTRAIN_OUTPUT_DIR"])
stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stop.set())


def save(step):
    shutil.copyfile("weights.bin", outputs / f"step-{step}.keras")
    (outputs / f"step-{step - args.keep}.keras").unlink(missing_ok=True)
    with (outputs / "history.txt").open("a") as history:
        print(step, file=history)
    print("saved step", step)


checkpoint = os.environ.get("CLOUDTRAIN_CHECKPOINT")
assert not checkpoint or Path(checkpoint).is_file()
step = int(Path(checkpoint).stem[5:]) if checkpoint else 0
print("starting at step", step)
while step < args.steps:
    step += 1
    save(step)
if args.hold:
    print("holding")
    while not stop.wait(0.05):
        pass
    save(step + 1)
    sys.exit(143)
sys.exit(args.exit)
