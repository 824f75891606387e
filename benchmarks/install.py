"""A cold install of a stack through `up`, against pip's for the same versions."""

import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import paired, timed
from tests.client import Client, wait_for_output

LOCKS = Path(__file__).parent.parent / "recipes/locks"


def up(stack):
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "CLOUDTRAIN_HOME": folder, "UV_CACHE_DIR": f"{folder}/cache"}
        client = Client(Path(folder, "project"), env)
        # The agent and the final check have no counterpart in a pip install.
        client.configure(run="true", machine={"gpu": "none"})("up")
        process = client.configure(stack=stack).start("up")
        wait_for_output(process, "Installing")
        began = time.perf_counter()
        wait_for_output(process, "Checking")
        seconds = time.perf_counter() - began
        assert process.wait() == 0
        return seconds


def pip(stack):
    with tempfile.TemporaryDirectory() as folder:
        install = [f"{folder}/bin/pip", "install", "--no-cache-dir", "-r"]
        seconds = timed([sys.executable, "-m", "venv", folder])
        seconds += timed([*install, LOCKS / f"{stack}-2.22.1.txt"])
        for lock in ("object-detection-2.22.1-api", "tflite-metadata") * (stack != "tensorflow"):
            seconds += timed([*install, LOCKS / f"{lock}.txt", "--no-deps"])
        return seconds


print("| Stack | cloudtrain | pip | Speed-up |\n|---|---|---|---|")
for name in ("tensorflow", "object-detection"):
    paired(
        f"`{name}`",
        lambda name=name: up(name),
        lambda name=name: pip(name),
        int(sys.argv[1]) if sys.argv[1:] else 3,
    )
