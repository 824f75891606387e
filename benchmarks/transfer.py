"""A whole `train` of `true`, or a whole `fetch`, against `rsync -az` to the same sshd.

`python -m benchmarks.transfer [ROUND TRIP IN MS]`; with no number, over loopback.
"""

import filecmp
import shutil
import sys

from benchmarks.far_link import move_away
from benchmarks.harness import CLOUDTRAIN, paired, project, rsync, timed, write_files, write_noise
from tests import tools
from tests.client import work_folder

print("| Case | cloudtrain | `rsync -az` | Speed-up |\n|---|---|---|---|")
with project() as (client, host):
    data, away, work = client.folder / "data", client.folder.parent / "away", work_folder(host)
    tools.installed("rsync")
    for milliseconds in sys.argv[1:]:
        move_away(host, int(milliseconds) / 1000)
        client.use(host)("train")
    login = host.address.partition(":")[0]

    def train():
        return timed([CLOUDTRAIN, "train"], cwd=client.folder)

    def first_upload():
        data.rename(away)
        train()
        away.rename(data)
        return train()

    def again():
        return rsync(host, data, f"{login}:copy")

    def first_rsync():
        shutil.rmtree(host.home / "copy", ignore_errors=True)
        return again()

    write_files(data, 40_000, 8500)
    paired("40,000 files, 340 MB, up", first_upload, first_rsync, 3)
    paired("the same, nothing changed", train, again)
    assert not filecmp.dircmp(data / "part7", work / "data/part7").diff_files
    shutil.rmtree(data)

    data.mkdir()
    write_noise(data / "weights", 1000)
    paired("a 1 GB file, up", first_upload, first_rsync, 3)
    shutil.copy(work / "data/weights", work / "outputs")

    def fetch():
        (client.outputs / "weights").unlink(missing_ok=True)
        return timed([CLOUDTRAIN, "fetch"], cwd=client.folder)

    def rsync_down():
        away.unlink(missing_ok=True)
        return rsync(host, f"{login}:copy/data/weights", away)

    paired("a 1 GB file, down", fetch, rsync_down, 3)
    assert filecmp.cmp(data / "weights", client.outputs / "weights", shallow=False)
