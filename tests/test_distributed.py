"""The templates on two SSH hosts, with real torchrun and real tf.distribute."""

import re

import pytest
import yaml

from tests.client import Client
from tests.ranks import weight_gap
from tests.real_frameworks import ROOT, framework_python, tensorflow_python
from tests.rig.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

ROUNDING = 1e-3  # a single step moves a weight by up to 3e-3


def torch_python():
    return framework_python("torch==2.14.1", ROOT / "templates/pytorch/requirements.txt")


@pytest.mark.parametrize(
    ("template", "python", "model"),
    [
        ("pytorch", torch_python, "model.pt"),
        ("keras", tensorflow_python, "model.keras"),
    ],
)
def test_two_hosts_lose_a_node_resume_and_match_one(
    tmp_path, env, new_host, template, python, model
):
    hosts, python = [new_host(), new_host()], python()

    def project(name, servers):
        client = Client(tmp_path / name, env)
        client("init", "--template", template)
        client.config = yaml.safe_load((client.folder / "cloudtrain.yaml").read_text())
        return client.use_all(servers)

    two = project("two", hosts)
    two("up")
    two("train", "--detach", "--", "--steps", 10**6, "--save-every", 20)

    def has_saved():
        run = two.json("status")["run"]
        assert run["state"] == "running", run
        return run["saved_step"]

    wait_for(has_saved, "a checkpoint", 600, pause=1)
    hosts[1].stop()
    lost = two.wait_for_end()
    assert lost["state"] == "failed"
    assert lost["cause"].startswith(f"Node 1 ({hosts[1].address}) was lost")

    hosts[1].start()
    steps = ("--steps", lost["saved_step"] + 40)
    done = two("run", "--", *steps)
    assert f"[node 0] Resuming from step {lost['saved_step']}\n" in done.out
    assert re.search(rf"\[node 0\] Held-out accuracy .* at step {steps[1]}\n", done.out)

    one = project("one", hosts[:1])
    one("run", "--", *steps)
    gap = weight_gap(python, one.outputs / model, two.outputs / model)
    print(f"after {steps[1]} steps, the weights differ by up to {gap:.1e}")
    assert gap < ROUNDING


def test_each_node_saves_its_own_shard_and_resumes_with_all(client, new_host):
    client.write("train.py", SHARDED)
    hosts = [new_host(), new_host()]
    client.configure(run="torchrun train.py", python=str(torch_python())).use_all(hosts)
    assert client("run", "--", "2").out.count("ends at 2.0") == 2
    (saved, _) = client.json("checkpoints")
    assert (saved["path"], saved["state"]) == ("step-2", "complete")
    assert len(list(client.outputs.glob("step-2/*.distcp"))) == 2

    done = client("run", "--", "3")
    assert done.out.count("starts at 2.0") == done.out.count("ends at 3.0") == 2


SHARDED = """
import os, sys, torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
state = {"weights": distribute_tensor(torch.zeros(1000), mesh, [Shard(0)])}
if saved := os.environ.get("CLOUDTRAIN_CHECKPOINT"):
    dcp.load(state, checkpoint_id=saved)
first = state["weights"].full_tensor().mean().item()
print("starts at", first)
for step in range(int(first) + 1, int(sys.argv[1]) + 1):
    state["weights"] += 1
    dcp.save(state, checkpoint_id=f"outputs/step-{step}")
print("ends at", state["weights"].full_tensor().mean().item())
dist.destroy_process_group()
"""
