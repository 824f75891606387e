"""A trainer whose result depends on every step, and which saves slowly and in place."""

import hashlib
import os
import shutil
import sys
import time
import zipfile
from pathlib import Path

STEPS, KEPT = 24, 2
outputs, ledger = Path(os.environ["CLOUDTRAIN_OUTPUT_DIR"]), Path(sys.argv[1])
step, state = 0, b"seed"
if checkpoint := os.environ.get("CLOUDTRAIN_CHECKPOINT"):
    step, state = int(Path(checkpoint).stem[5:]), zipfile.ZipFile(checkpoint).read("state")[:32]
with ledger.open("a") as file:
    print("started", step, file=file)

while step < STEPS:
    step, state = step + 1, hashlib.sha256(state).digest()
    path = shutil.copyfile("weights.bin", outputs / f"step-{step}.keras.tmp")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("state", state + hashlib.shake_128(state).digest(300_000))
    content = path.read_bytes()
    path.unlink()
    with path.with_suffix("").open("wb", buffering=0) as file:
        for start in range(0, len(content), 80_000):
            time.sleep(0.01)
            file.write(content[start : start + 80_000])
    with ledger.open("a") as file:
        print("saved", step, file=file)
    (outputs / f"step-{step - KEPT}.keras").unlink(missing_ok=True)
    print("step", step)
(outputs / "result").write_text(state.hex())
