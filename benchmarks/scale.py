"""Time and memory as the work grows. It needs about 35 GB of free disk."""

import shutil
import zipfile

from benchmarks.harness import project, weighed, write_files, write_noise
from tests.client import SAMPLES, work_folder

print("| Case | Time | Client | Agent |\n|---|---|---|---|")
for count in (40_000, 400_000):
    with project() as (client, host):
        write_files(client.folder / "data", count, 500)
        for case in ("up", "nothing changed"):
            print(f"| {count:,} files, {case} | {weighed(client, host, 'train')} |", flush=True)
        print(f"| {count:,} files, `down` | {weighed(client, host, 'down')} |", flush=True)

for gigabytes in (1, 10):
    with project() as (client, host):
        client.outputs.mkdir(exist_ok=True)
        file = shutil.copy(SAMPLES / "untrained.keras", client.outputs / "step-1.keras")
        write_noise(noise := client.folder.parent / "noise", gigabytes * 1000)
        with zipfile.ZipFile(file, "a") as archive:
            archive.write(noise, "assets/noise")
        noise.unlink()
        case = f"a {gigabytes} GB checkpoint"
        print(f"| {case}, `train --resume` | {weighed(client, host, 'train', '--resume')} |")
        file.unlink()
        print(f"| {case}, `fetch` | {weighed(client, host, 'fetch')} |", flush=True)
        assert file.stat().st_size == (work_folder(host) / "outputs/step-1.keras").stat().st_size
