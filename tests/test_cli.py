"""The command line and the Python API as a newcomer meets them."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cloudtrain
from cloudtrain import CloudtrainError, Project
from cloudtrain.cli import app
from cloudtrain.config.model import Config, Limits, Machine, Mirrors
from tests.client import COMMAND, Client

DOCS = Path(__file__).parent.parent / "docs"
HEAVY = {"boto3", "botocore", "paramiko", "pulumi", "rattler"}


def imported(client, *arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments],
        cwd=client.folder,
        env=client.env,
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_light_commands_import_no_heavy_library(on_local):
    assert "typer" in imported(on_local, "--help")
    for arguments in (["--help"], ["--version"], ["status"]):
        assert not imported(on_local, *arguments) & HEAVY
    on_local("up")
    assert not imported(on_local, "status") & HEAVY


def test_the_client_imports_nothing_that_windows_or_macos_lacks():
    # Libraries choose by platform for themselves, so only our own imports are refused.
    script = """
import builtins, importlib, pkgutil, cloudtrain, cloudtrain.infra, cloudtrain.recipes
UNIX = {"fcntl", "termios", "tty", "pty", "pwd", "grp", "resource", "posix", "syslog", "readline"}
real = builtins.__import__
def guarded(name, scope=None, *rest, **more):
    if name in UNIX and (scope or {}).get("__name__", "").startswith("cloudtrain"):
        raise ImportError(f"{scope['__name__']} imports {name}")
    return real(name, scope, *rest, **more)
builtins.__import__ = guarded
for package in (cloudtrain, cloudtrain.infra, cloudtrain.recipes):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        on_the_host = ("cloudtrain.templates", "cloudtrain.recipes.cloudtrain_")
        if not module.name.endswith("__main__") and not module.name.startswith(on_the_host):
            print(importlib.import_module(module.name).__name__)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {"cloudtrain.hosts.terminal", "cloudtrain.infra.deployment"} <= set(done.stdout.split())


def test_the_ssh_client_needs_no_other_program(on_ssh):
    on_ssh.env["PATH"] = "/nowhere"
    on_ssh("run")
    assert on_ssh.steps() == [1, 2, 3]


def test_version_and_completion(client):
    assert client("--version").out == f"cloudtrain {cloudtrain.__version__}\n"
    client.env |= {
        "_CLOUDTRAIN_COMPLETE": "complete_bash",
        "COMP_WORDS": "cloudtrain train --re",
        "COMP_CWORD": "2",
    }
    assert client().out.split() == ["--resume"]


def test_commands_in_the_wrong_order_name_the_next_step(client):
    assert "cloudtrain init" in client("up", code=2).err
    client.with_trainer()
    for command in ("train", "fetch", "stop", "ssh"):
        assert "cloudtrain up" in client(command, code=1).err
    assert "cloudtrain train" in client("logs", code=1).err
    assert "nothing to give back" in client("down").err
    assert "Choose one" in client("train", "--resume", "--fresh", code=2).err
    client("up")
    assert "No job is running" in client("stop").err
    assert "cloudtrain train" in client("logs", code=1).err


def test_init_never_overwrites(client):
    assert "Did you mean `keras`?" in client("init", "--template", "kears", code=2).err
    client.write("new/README.md", "mine")
    client("init", "new")
    assert (client.folder / "new/train.py").exists()
    assert (client.folder / "new/README.md").read_text() == "mine"
    assert "exists already" in client("init", "new", code=2).err


def test_init_beside_code_adds_only_a_config_that_runs_it(client):
    client.write("util.py")
    client.write("my train.py", "print('learning')")
    client("init")
    assert set(os.listdir(client.folder)) == {"util.py", "my train.py", "cloudtrain.yaml"}
    assert client("run").out == "learning\n"


def test_the_python_api_from_a_subfolder(on_local, monkeypatch):
    for name in ("CLOUDTRAIN_HOME", "UV_CACHE_DIR"):
        monkeypatch.setenv(name, on_local.env[name])
    project = Project(on_local.write("deep/down/file").parent)
    with pytest.raises(CloudtrainError, match="cloudtrain up"):
        project.train()
    assert project.up().machine.state == "ready"
    run = project.train(args=["--exit", "3"])
    assert (run.state, run.exit_code, run.step) == ("failed", 3, 3)
    assert project.status().run == run
    log = bytearray()
    assert project.logs(write=log.extend).offset == len(log) > 0
    assert project.ssh(["test", "-f", "trainer.py"]) == 0
    assert project.fetch().outputs == project.down().outputs == str(on_local.outputs)
    assert project.run(args=["--steps", "4"]).resumed_from == "step-3.keras"


def test_a_moved_folder_keeps_its_machine_and_a_copy_does_not(on_ssh, tmp_path):
    on_ssh("up")
    on_ssh("train")
    copy = Client(shutil.copytree(on_ssh.folder, tmp_path / "copy"), on_ssh.env)
    assert copy.json("status")["machine"]["state"] == "none"
    assert "starting at step 0" in copy("run").out
    moved = Client(on_ssh.folder.rename(tmp_path / "moved"), on_ssh.env)
    moved("stop")
    moved("fetch")
    shutil.rmtree(moved.folder / ".cloudtrain")  # as `git clean` does
    moved("down")
    assert moved.steps() == [1, 2, 3]


def test_the_record_is_enough_after_the_config_is_spoilt(on_ssh):
    on_ssh("up")
    on_ssh("train")
    on_ssh.configure(machine={"provider": "local"})
    assert "cloudtrain down" in on_ssh("up", code=2).err
    on_ssh.write("cloudtrain.yaml", "{{{")
    assert on_ssh.json("status")["run"]["step"] == 3
    (on_ssh.folder / "cloudtrain.yaml").unlink()
    on_ssh("down")
    assert on_ssh.steps() == [1, 2, 3]


def test_state_from_a_newer_release_is_left_alone(on_local):
    on_local("up")
    (file,) = Path(on_local.env["CLOUDTRAIN_HOME"]).glob("projects/*/state.json")
    newer = json.dumps(json.loads(file.read_text()) | {"version": 99})
    file.write_text(newer)
    assert "Upgrade cloudtrain" in on_local("down", code=1).err
    assert file.read_text() == newer


def test_a_shell_in_a_terminal(on_ssh):
    on_ssh("up")
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    shell = subprocess.Popen([*COMMAND, "ssh"], cwd=on_ssh.folder, env=on_ssh.env, **terminal)
    os.write(ours, b"test -t 0 && test -f trainer.py && exit 42\n")
    assert shell.wait(60) == 42


def test_the_references_name_every_command_option_and_key():
    from typer.main import get_command

    commands, keys = (DOCS / "commands.md").read_text(), (DOCS / "config.md").read_text()
    for name, command in get_command(app).commands.items():
        options = [option for parameter in command.params for option in parameter.opts]
        for word in [f"cloudtrain {name}", *(option for option in options if "--" in option)]:
            assert word in commands
    for model in (Config, Machine, Limits, Mirrors):
        assert [name for name in model.model_fields if f"`{name}`" not in keys] == []
