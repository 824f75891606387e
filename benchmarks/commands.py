"""Each command, on a small and on a large project: `python -m benchmarks.commands`."""

import itertools
import os
import shutil
import statistics
import time

from benchmarks.harness import CLOUDTRAIN, project, timed, write_files
from cloudtrain import Project
from cloudtrain.console import Console
from cloudtrain.dataset.sample import write_sample_photos
from tests.client import SAMPLES

ROUNDS = 3
# Files of code, checkpoints of 1 MB, lines of log, and times the sample photos.
SIZES = {"small": (200, 5, 2_000, 1), "large": (20_000, 300, 1_000_000, 10)}
JOB = """
import shutil, sys
for step in range(1, int(sys.argv[1]) + 1):
    shutil.copy("weights.bin", f"outputs/step-{step}.keras")
sys.stdout.writelines(f"step {n} loss {1 / n:.6f}\\n" for n in range(1, int(sys.argv[2]) + 1))
"""
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"}


def measure(files, saves, lines, photo_sets):
    """Each command's median seconds through the CLI and through Python."""
    with project() as (client, _):
        quiet, scratch, count = Console(quiet=True), client.folder.parent, itertools.count()
        api = Project(client.folder, quiet)
        write_files(client.folder / "src", files, 4000)
        shutil.copy(SAMPLES / "untrained.keras", client.folder / "weights.bin")
        client.write("job.py", JOB)
        for number in range(photo_sets):
            write_sample_photos(scratch / "photos" / str(number))

        def fresh():
            return scratch / f"new{next(count)}"

        def edit():
            client.write("edited.py", str(time.time()))

        def both(words, call, before=lambda: None):
            def python():
                began = time.perf_counter()
                call()
                return time.perf_counter() - began

            def cli():
                command = [CLOUDTRAIN, *(str(w() if callable(w) else w) for w in words)]
                return timed(command, cwd=client.folder)

            return [
                statistics.median((before(), way())[1] for _ in range(ROUNDS))
                for way in (cli, python)
            ]

        client.configure(run=f"python job.py {saves} {lines}")("train")
        client("fetch", "--all")
        yield "status", both(["status"], api.status)
        yield "status --all", both(["status", "--all"], lambda: Project.status_all(quiet))
        yield "logs", both(["logs"], api.logs)
        yield "logs --tail", both(["logs", "--tail", 20], lambda: api.logs(tail=20))
        yield "checkpoints", both(["checkpoints"], api.checkpoints)
        yield "fetch", both(["fetch"], api.fetch)
        yield "report", both(["report"], api.report)
        yield "doctor", both(["doctor"], lambda: Project.doctor(client.folder, quiet))
        yield "ssh -- true", both(["ssh", "--", "true"], lambda: api.ssh(["true"]))
        yield "stop", both(["stop"], api.stop)
        client.configure(run="true")
        yield "up", both(["up"], api.up)
        yield "train", both(["train", "--resume"], lambda: api.train(resume=True), edit)
        yield "down", both(["down"], api.down, api.up)
        yield "run", both(["run"], api.run)
        yield "init", both(["init", fresh], lambda: Project.init(fresh(), console=quiet))
        yield "offers", both(["offers"], lambda: Project.offers(console=quiet))
        words = ["dataset", photos := scratch / "photos", "--out", fresh]
        yield "dataset", both(words, lambda: Project.dataset(photos, fresh(), console=quiet))


small, large = (dict(measure(*size)) for size in SIZES.values())
print("| Command | Small: CLI | Python | Large: CLI | Python |\n|---|---|---|---|---|")
for name, times in small.items():
    print(f"| `{name}` |", *(f"{seconds:.2f} s |" for seconds in (*times, *large[name])))
