"""Time and memory as the work grows. It needs about 25 GB of free disk.

`python -m benchmarks.scale [CASE...]`, where a case is a number of files, or a size such as 10GB.
"""

import os
import shutil
import sys
import zipfile

from benchmarks.harness import project, weighed, write_files
from tests.client import SAMPLES, work_folder


def many_files(count):
    with project() as (client, host):

        def show(case, *command):
            print(f"| {count:,} files, {case} | {weighed(client, host, *command)} |", flush=True)

        write_files(client.folder / "data", count, 500)
        show("up", "train")
        show("nothing changed", "train")
        client.write("data/part0/file0.dat", "edited")
        show("one edited", "train")
        show("`down`", "down")
        away = (client.folder / "data").rename(client.folder.parent / "away")
        client("up")
        (work_folder(host) / "outputs").mkdir(exist_ok=True)
        away.rename(work_folder(host) / "outputs/results")
        show("as results, `fetch`", "fetch")
        show("as results, `down`", "down")


def one_file(gigabytes):
    with project() as (client, host):
        client.outputs.mkdir(exist_ok=True)
        file = shutil.copy(SAMPLES / "untrained.keras", client.outputs / "step-1.keras")
        with (
            zipfile.ZipFile(file, "a") as archive,
            archive.open("assets/noise", "w", force_zip64=True) as noise,
        ):
            for _ in range(gigabytes * 1000):
                noise.write(os.urandom(10**6))
        case = f"a {gigabytes} GB checkpoint"
        print(f"| {case}, `train --resume` | {weighed(client, host, 'train', '--resume')} |")
        file.unlink()
        print(f"| {case}, `fetch` | {weighed(client, host, 'fetch')} |", flush=True)
        assert file.stat().st_size == (work_folder(host) / "outputs/step-1.keras").stat().st_size


print("| Case | Time | Client | Agent |\n|---|---|---|---|")
for case in sys.argv[1:] or ["40000", "400000", "1GB", "10GB"]:
    one_file(int(case[:-2])) if case.endswith("GB") else many_files(int(case))
