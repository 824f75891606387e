"""What the speed cases play on: a project, its host at the end of a far link, and the peers."""

import contextlib
import os
import shutil
import statistics
from pathlib import Path
from typing import NamedTuple

import xxhash

from benchmarks.far_link import bytes_on_the_link, move_away
from benchmarks.harness import CLOUDTRAIN, project, timed
from benchmarks.peers import Peers
from tests.client import work_folder
from tests.real_frameworks import framework_python


class Sample(NamedTuple):
    seconds: float
    bytes: int  # on the link, both ways


class Stage:
    def __init__(self, client, host, *, with_ray, with_torch):
        self.client, self.host = client, host
        self.scratch = client.folder.parent
        self.data = client.folder / "data"
        self.copy = host.home / "copy"  # rsync's
        self.peers = Peers(host, self.scratch, with_ray=with_ray)
        self._torch = with_torch and framework_python("torch==2.14.1")
        # From here on the host has no index, only what the first `up` left in its cache.
        host.sandbox.env["UV_OFFLINE"] = "1"
        self.link = move_away(host, 0.05)
        client.use(host)("train")

    @property
    def work(self):
        return work_folder(self.host)

    def idle(self):
        """The seconds of `train` and of `fetch` in an empty project."""
        return {
            verb: statistics.median(self.cloudtrain(verb).seconds for _ in range(3))
            for verb in ("train", "fetch")
        }

    def reset(self):
        """A new project with no data, so that neither side remembers a hash."""
        self.client("down", "--discard", "--yes")
        remove(self.data, self.client.outputs, self.client.folder / ".cloudtrain")
        self.client.configure(run="true")("up")

    def measure(self, command):
        os.sync()  # or one command pays for the writes of the one before
        before = bytes_on_the_link()
        seconds = timed(command, cwd=self.client.folder, env=self.peers.env)
        return Sample(seconds, bytes_on_the_link() - before)

    def cloudtrain(self, *arguments):
        return self.measure([CLOUDTRAIN, *arguments])

    def ray(self, *arguments):
        sample = self.measure(self.peers.ray(*arguments))
        self.peers.hang_up()
        return sample

    def transfer(self, command, source, target):
        # Read first, so that each side finds its input in memory.
        sent = digests(source)
        sample = self.measure(command)
        assert sent.items() <= digests(target).items()
        return sample

    def upload(self):
        return self.transfer([CLOUDTRAIN, "train"], self.data, self.work / "data")

    def fetch(self):
        return self.transfer([CLOUDTRAIN, "fetch"], self.work / "outputs", self.client.outputs)

    def rsync_up(self, folder, *options):
        command = ["rsync", "-az", *options, f"{folder}/", f"{self.peers.login}:copy"]
        return self.transfer(command, folder, self.copy)

    def rsync_down(self, folder):
        command = ["rsync", "-az", f"{self.peers.login}:copy/", folder]
        return self.transfer(command, self.copy, folder)

    def weights(self, layers, *names):
        """A new folder of checkpoints that PyTorch has written."""
        (folder := self.scratch / "input").mkdir()
        script = Path(__file__).with_name("save_weights.py")
        timed([self._torch, script, str(layers), *names], cwd=folder)
        return folder


@contextlib.contextmanager
def stage(**needs):
    with project() as (client, host):
        yield Stage(client, host, **needs)


def remove(*folders):
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def link_files(source, target):
    shutil.copytree(source, target, copy_function=os.link, dirs_exist_ok=True)


def digests(folder):
    found = {
        path.relative_to(folder): xxhash.xxh3_128_digest(path.read_bytes())
        for path in folder.rglob("*")
        if path.is_file()
    }
    assert found, folder
    return found
