"""A trainer runs while the client, the agent and the job are killed and the link is cut.

CHAOS_ROUNDS sets the number of rounds of the slow test.
"""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

from cloudtrain import Project
from cloudtrain.console import Console

FAULTS = ["client", "session", "supervisor", "job", "link", "power"]


class Chaos:
    def __init__(self, client, host, proxy, tmp_path):
        self.client, self.host, self.proxy = client, host, proxy
        self.ledger = tmp_path / "ledger"
        self.project = Project(client.folder, Console(quiet=True))
        shutil.copy(Path(__file__).with_name("chaos_trainer.py"), client.folder)
        client.configure(run=f"python chaos_trainer.py {self.ledger}")
        env = {**os.environ, "CLOUDTRAIN_OUTPUT_DIR": str(tmp_path)}
        command = [sys.executable, "chaos_trainer.py", self.ledger]
        subprocess.run(command, cwd=client.folder, env=env, check=True, capture_output=True)
        self.unbroken = (tmp_path / "result").read_text()

    def entries(self, word):
        lines = (line.split() for line in self.ledger.read_text().splitlines())
        return [int(line[1]) for line in lines if len(line) == 2 and line[0] == word]

    def strike(self, fault, victim):
        if fault == "client":
            victim.kill()
        elif fault == "link":
            self.proxy.cut()
        elif fault == "power":
            self.host.stop()
            self.host.start()
        word = {"session": "serve", "supervisor": "supervise", "job": "chaos_trainer.py"}.get(fault)
        # Only among the processes of the sandbox that this test started.
        for process in psutil.Process(self.host.sandbox.pid).children(True) if word else ():
            with contextlib.suppress(psutil.Error):
                if word in process.cmdline():
                    process.send_signal(signal.SIGKILL)

    def round(self, chance):
        project, fault = self.project, chance.choice(FAULTS)
        command = chance.choice([["train", "--fresh"], ["fetch", "--all"], ["down", "--yes"]])
        self.ledger.write_text("")
        if command[0] != "train":
            project.train(fresh=True, detach=True)
        victim = self.client.start(*command)
        # The moment is the test's random input, not a wait for something.
        time.sleep(chance.uniform(0.2, 1.6))
        self.strike(fault, victim)
        victim.wait(300)

        if project.status().machine.state != "none":
            project.stop(grace=0)
            if chance.random() < 0.2:
                project.down()
        project.up()
        saved = max(self.entries("saved"), default=0)
        listed = [each.step for each in project.checkpoints() if each.state == "complete"]
        # The last save may have been finished, but not yet written into the ledger.
        resumable = bool(self.entries("started") and listed)
        assert not saved or max(listed) in (saved, saved + 1)
        assert project.train(resume=resumable, fresh=not resumable).state == "succeeded"
        assert self.entries("started")[-1] == (max(listed) if resumable else 0)
        project.fetch()
        assert (self.client.outputs / "result").read_text() == self.unbroken
        return f"{fault} during {command[0]}", 0 < saved < 24


@pytest.mark.parametrize(
    "seeds",
    [
        range(6),
        pytest.param(
            range(6, 6 + int(os.environ.get("CHAOS_ROUNDS", 200))),
            marks=[pytest.mark.slow, pytest.mark.timeout(7200)],
        ),
    ],
    ids=["few", "many"],
)
def test_no_complete_checkpoint_is_lost(api, on_ssh, host, proxy, tmp_path, seeds):
    chaos, tally = Chaos(on_ssh, host, proxy, tmp_path), Counter()
    api.up()
    for seed in seeds:
        print("seed", seed)
        kind, broke_the_job = chaos.round(random.Random(seed))
        tally.update([kind, *(["rounds that resumed midway"] if broke_the_job else [])])
        shutil.rmtree(on_ssh.outputs / "_cloudtrain/set-aside", ignore_errors=True)
    print(sorted(tally.items()))
