"""Each folder of examples/, with its real framework, through the command line on an SSH host."""

import csv
import os
import re
import select
import shutil

import pytest
import yaml

from tests.client import work_folder
from tests.real_frameworks import ROOT, framework_python
from tests.rig.waiting import wait_for

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"


def from_example(client, name, host):
    shutil.copytree(EXAMPLES / name, client.folder, dirs_exist_ok=True)
    client.config = yaml.safe_load((client.folder / "cloudtrain.yaml").read_text())
    client.outputs = client.folder / client.config.get("outputs", "outputs")
    return client.use(host)


def with_torch(client):
    """An interpreter that has it all, so that no host installs PyTorch."""
    lists = (EXAMPLES / name / "requirements.txt" for name in ("huggingface", "lightning"))
    del client.config["stack"], client.config["requirements"]
    return client.configure(python=str(framework_python("torch==2.14.1", *lists)))


def run_of(client):
    return client.json("status")["run"]


def wait_for_save(client, beyond=0):
    def saved():
        run = run_of(client)
        assert run["state"] == "running", client("logs").out
        return (run["saved_step"] or 0) > beyond

    wait_for(saved, "a checkpoint", 400)


@pytest.mark.parametrize("name", ["mxnet", "caffe", "cntk"])
def test_a_retired_framework_resumes_to_the_loss_of_an_unbroken_run(client, host, name):
    from_example(client, name, host)("up", timeout=1200)
    client("train", "--detach", "--", "--steps", 10**9)
    wait_for_save(client)
    step = client.json("stop")["saved_step"]

    def losses(flag):
        output = client("train", flag, "--", "--steps", step + 2000).out
        return re.findall(r"^step (\d+)/\d+ loss (\S+)", output, re.M)

    resumed = losses("--resume")
    assert [int(at) for at, _ in resumed] == [step + 1000, step + 2000]
    assert float(resumed[-1][1]) < 0.05
    assert resumed == losses("--fresh")[-2:]
    client("down")


def test_the_trainer_killed_during_a_save_ends_like_an_unbroken_run(client, host):
    hub = {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")}
    with_torch(from_example(client, "huggingface", host)).configure(env=hub)("up")
    outputs = work_folder(host) / "outputs"

    # A pipe in the file's place holds the Trainer in the middle of its second save.
    pipe = outputs / "checkpoint-10/optimizer.pt"
    pipe.parent.mkdir(parents=True)
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        client("train", "--resume", "--detach")
        assert select.select([reader], [], [], 400)[0], client("logs").out
        written = reader.read(4096)
        wait_for(lambda: run_of(client)["step"] == 10, "the logged step", 60)
        host.stop()
    pipe.unlink()
    pipe.write_bytes(written)
    host.start()

    resumed = client("train", "--resume")
    assert "Set aside checkpoint-10" in resumed.text
    assert "Resuming from outputs/checkpoint-5 (step 5)" in resumed.text
    losses = re.findall(r"\{'loss': '?([\d.]+)", resumed.out)
    status = client.json("status")
    assert (len(losses), status["run"]["step"]) == (10, 15)
    assert status["progress"]["loss"] == float(losses[-1])

    weights = (outputs / "model.safetensors").read_bytes()
    client("train", "--fresh")
    assert (outputs / "model.safetensors").read_bytes() == weights


def lightning_losses(folder):
    with (folder / "metrics.csv").open() as file:
        return [(int(row["step"]), float(row["train_loss"])) for row in csv.DictReader(file)]


def test_lightning_stopped_moved_and_killed_ends_like_an_unbroken_run(client, new_host):
    endless = ["--", "--trainer.max_epochs", 10**6]
    with_torch(from_example(client, "lightning", new_host()))("up")
    client("train", "--detach", *endless)
    wait_for_save(client)
    wait_for(lambda: client.json("status")["progress"]["loss"], "a loss", 60)
    # On SIGTERM, Lightning exits as if it had finished.
    stopped = client.json("stop")
    assert (stopped["state"], stopped["exit_code"]) == ("stopped", 0)
    client("down")

    saver = ["--trainer.callbacks", "ModelCheckpoint", "--trainer.callbacks.save_last", "true"]
    client.use(host := new_host())("up")
    said = client("train", "--resume", "--detach", *endless, *saver).text
    assert f"(step {stopped['saved_step']})" in said
    wait_for_save(client, beyond=stopped["saved_step"] + 200)
    host.stop()
    # Lightning moves a file from the temporary folder, which across disks is a copy in place.
    logs = work_folder(host) / "lightning_logs"
    os.truncate(logs / "version_1/checkpoints/last.ckpt", 1000)
    host.start()

    saved = max(each["step"] for each in client.json("checkpoints") if each["state"] == "complete")
    end = ["--", "--trainer.max_epochs", saved // 100 + 2]
    said = client("train", "--resume", *end).text
    assert "Set aside version_1/checkpoints/last.ckpt" in said
    assert "Resuming from lightning_logs/version_1/checkpoints/epoch=" in said
    resumed, status = lightning_losses(logs / "version_2"), client.json("status")
    assert (len(resumed), status["run"]["step"]) == (4, end[-1] * 100)
    assert (status["progress"]["step"], status["progress"]["loss"]) == resumed[-1]

    client("train", "--fresh", *end)
    assert lightning_losses(logs / "version_0")[-4:] == resumed
