"""A cold install of a stack through `up`, against pip's for the same versions.

`python -m benchmarks.install [ROUNDS]`. A sham nvidia-smi makes `up` choose a T4's packages.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import paired, timed
from cloudtrain.recipes.compatibility import TABLE
from cloudtrain.recipes.stacks import Target, choose_stack, parse_stack
from tests.client import Client, wait_for_output

LOCKS = Path(__file__).parent.parent / "recipes/locks"


def up(stack, gpu):
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "CLOUDTRAIN_HOME": folder, "UV_CACHE_DIR": f"{folder}/cache"}
        client = Client(Path(folder, "project"), env | {"PATH": f"{folder}:{env['PATH']}"})
        (smi := Path(folder, "nvidia-smi")).write_text("#!/bin/sh\necho Tesla T4, 580.0, 0, 7.5\n")
        smi.chmod(0o755)
        # The agent and the final check have no counterpart in a pip install.
        client.configure(run="true", machine={"gpu": "none"})("up")
        process = client.configure(stack=stack, machine={"gpu": "T4" if gpu else "none"}).start(
            "up"
        )
        wait_for_output(process, "Installing")
        began = time.perf_counter()
        wait_for_output(process, "Checking")
        seconds = time.perf_counter() - began
        # With no GPU behind the stand-in, the check must fail.
        assert process.wait() == gpu
        return seconds


def pip(stack, gpu):
    target = Target(TABLE.by_model("T4"), 580) if gpu else None
    chosen = choose_stack(parse_stack(stack), None, target)
    with tempfile.TemporaryDirectory() as folder:
        install = [f"{folder}/bin/pip", "install", "--no-cache-dir", "-r"]
        (pins := Path(folder, "pins.txt")).write_text("\n".join(chosen.pins))
        seconds = timed([sys.executable, "-m", "venv", folder]) + timed([*install, pins])
        if chosen.spec.row.detection:
            for lock in (f"object-detection-{chosen.version}-api", "tflite-metadata"):
                seconds += timed([*install, LOCKS / f"{lock}.txt", "--no-deps"])
        return seconds


print("| Stack | cloudtrain | pip | Speed-up |\n|---|---|---|---|")
for gpu in (True, False):
    for name in ("tensorflow", "object-detection"):
        label = f"`{name}`, {'with CUDA' if gpu else 'for the CPU'}"
        paired(label, partial(up, name, gpu), partial(pip, name, gpu), int([*sys.argv, 3][1]))
