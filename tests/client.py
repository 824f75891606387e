"""A project folder, and the real command line run in it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.rig.waiting import wait_for

SAMPLES = Path(__file__).parent / "samples"
COMMAND = [sys.executable, "-m", "cloudtrain"]


class Client:
    def __init__(self, folder, env):
        self.folder = folder
        self.outputs = folder / "outputs"
        self.env = env
        self.config = {}
        self.started = []
        folder.mkdir(parents=True, exist_ok=True)

    def configure(self, **keys):
        self.config.update(keys)
        self.write("cloudtrain.yaml", yaml.safe_dump(self.config, allow_unicode=True))
        return self

    def with_trainer(self, **keys):
        """A trainer that saves real Keras files, and starts in a moment."""
        shutil.copy(Path(__file__).with_name("trainer.py"), self.folder)
        shutil.copy(SAMPLES / "untrained.keras", self.folder / "weights.bin")
        return self.configure(run="python trainer.py", **keys)

    def use(self, server, **keys):
        machine = {"provider": "ssh", "host": server.address, "identity_file": str(server.key)}
        return self.configure(machine=machine | keys)

    def use_all(self, servers, **keys):
        """They all take the first one's key."""
        for server in servers[1:]:
            shutil.copy(servers[0].home / ".ssh/authorized_keys", server.home / ".ssh")
        return self.use(servers[0], host=[each.address for each in servers], **keys)

    def write(self, name, content=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def __call__(self, *arguments, code=0, stdin=b"", cwd=None, timeout=500):
        done = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            cwd=cwd or self.folder,
            env=self.env,
            input=stdin,
            capture_output=True,
            timeout=timeout,
        )
        done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode()
        done.text = done.out + done.err
        assert code is None or done.returncode == code, done.text
        assert "Traceback" not in done.err, done.err
        return done

    def start(self, *arguments):
        """In the background, with its output in `process.log`."""
        log = self.folder.parent / f"client-{os.urandom(4).hex()}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*COMMAND, *map(str, arguments)],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.log = log
        self.started.append(process)
        return process

    def json(self, command, *arguments, code=0):
        return json.loads(self(command, "--json", *arguments, code=code).out)

    def remote(self, line):
        return self("ssh", "--", line).out

    def wait_for_log(self, text):
        wait_for(lambda: text in self("logs").out, f"`{text}` in the log", 300)

    def wait_for_end(self):
        wait_for(lambda: self.json("status")["run"]["state"] != "running", "the job's end", 300)
        return self.json("status")["run"]

    def steps(self):
        return sorted(int(path.stem[5:]) for path in self.outputs.glob("step-*.keras"))


def wait_for_output(process, text):
    wait_for(lambda: text in process.log.read_text(errors="replace"), f"`{text}`", 300)


def work_folder(host):
    (folder,) = host.home.glob("cloudtrain/projects/*/work")
    return folder


def snapshot(folder):
    """Every file's bytes and executable bit, and every empty folder."""
    return {
        path.relative_to(folder).as_posix(): (
            (path.read_bytes(), bool(path.stat().st_mode & 0o100)) if path.is_file() else None
        )
        for path in folder.rglob("*")
        if path.is_file() or not any(path.iterdir())
    }


def bare_path(tmp_path):
    """bash and coreutils alone."""
    folder = tmp_path / "bare"
    folder.mkdir()
    for name in "bash cat chmod ln mkdir mv rm test uname timeout env sh".split():  # noqa: SIM905
        (folder / name).symlink_to(shutil.which(name, path="/usr/bin:/bin"))
    return folder
