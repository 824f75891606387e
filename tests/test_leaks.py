"""Nothing billable is left, whatever was killed, lost or late."""

import os
import shutil
import signal
from collections import Counter

import pytest

from tests.client import Client
from tests.on_aws import instance, on, wait_for_backup
from tests.rig import Rig


def killed(client, rig, arguments, when):
    """Run until `when` holds for a call that has changed something. Returns that call, if any.

    `when` gets how often that action has been called, and the call.
    """
    process, count, hit = client.start(*arguments), Counter(), []

    def after(call):
        counts = call.changes and not call.error and call.caller == "admin" and not hit
        count[call.action] += counts
        if counts and when(count[call.action], call):
            hit.append(call)
            os.killpg(process.pid, signal.SIGKILL)

    rig.after_call = after
    code = process.wait(400)
    rig.after_call = None
    assert hit or code == 0, process.log.read_text()
    return hit and hit[0]


def round_of(verb, spot, when, folder, env):
    with Rig(folder / "rig") as rig:
        client = Client(folder / "project", {**env, **rig.env, "TOKEN": "secret"})
        on(client.with_trainer(secrets=["TOKEN"]), spot=spot, gpu="T4")
        rig.delete_default_vpc()
        if verb == "down":
            client("up", "--yes")
            client("train")
        call = killed(client, rig, [verb, "--yes"], when)
        if verb == "up" and call:
            assert client.json("status")["machine"]["state"] == "starting", call
        client("down")
        assert rig.leftovers() == [], call
        assert verb == "up" or client.steps() == [1, 2, 3]
    shutil.rmtree(folder)
    return call


@pytest.mark.parametrize(
    ("verb", "spot", "action"),
    [
        ("up", True, "SetDesiredCapacity"),
        ("up", False, "CreateVpc"),
        ("down", True, "DeleteObjects"),
    ],
)
def test_one_more_down_cleans_up_after_a_kill(verb, spot, action, tmp_path, env):
    assert round_of(verb, spot, lambda _, call: call.action == action, tmp_path / "round", env)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("spot", [False, True], ids=["on-demand", "spot"])
@pytest.mark.parametrize("verb", ["up", "down"])
def test_one_more_down_cleans_up_after_a_kill_at_every_call(verb, spot, tmp_path, env):
    made = []
    round_of(verb, spot, lambda _, call: made.append(call.action), tmp_path / "round", env)
    assert len(made) > 10
    # By name and repetition, since Pulumi makes calls side by side, in no fixed order.
    for action, count in Counter(made).items():
        for number in range(1, count + 1):
            when = lambda n, call, wanted=(number, action): (n, call.action) == wanted  # noqa: E731
            assert round_of(verb, spot, when, tmp_path / "round", env), (action, number)
    print(len(made), "kills")


@pytest.mark.slow
def test_an_instance_that_listings_miss_is_neither_forgotten_nor_leaked(on_aws, rig):
    rig.list_late(12)
    assert killed(on_aws, rig, ["up", "--yes"], lambda _, call: call.action == "RunInstances")
    assert on_aws.json("status")["machine"]["state"] == "starting"
    on_aws("down")
    assert rig.leftovers() == []


@pytest.mark.parametrize("spot", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_up_waits_for_a_late_listing_and_takes_over_from_a_killed_one(on_aws, rig, spot):
    rig.list_late(10)
    launch = ("RunInstances", "SetDesiredCapacity")
    assert killed(on(on_aws, spot=spot), rig, ["up", "--yes"], lambda _, c: c.action in launch)
    on_aws("run", "--yes")
    assert len(rig.instances) == 1 and rig.leftovers() == []


def test_down_keeps_its_record_while_the_cloud_is_unreachable(on_aws, rig):
    assert killed(on_aws, rig, ["up", "--yes"], lambda _, call: call.action == "CreateRole")
    on_aws.env |= {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}
    assert "Can't reach AWS" in on_aws("down", code=1).err
    on_aws.env |= rig.env
    on_aws("down")
    assert rig.leftovers() == []


@pytest.mark.parametrize(
    "kind", ["running", *(pytest.param(k, marks=pytest.mark.slow) for k in ("spot", "stopped"))]
)
def test_a_laptop_with_no_record_finds_fetches_and_removes_only_that_machine(
    on_aws, rig, tmp_path, kind
):
    rig.client("s3").create_bucket(Bucket="cloudtrain-my-data")
    on(on_aws, spot=kind == "spot").configure(outputs="results", run="python trainer.py --hold")
    on_aws("run", "--yes", "--detach")
    wait_for_backup(rig, lambda run: run.saved_step == 3)
    on_aws.remote("echo by hand > results/note")
    (mine,) = on_aws.json("status", "--all")
    assert mine["project"] == str(on_aws.folder)
    ec2, ours = rig.client("ec2"), instance(rig)
    if kind == "stopped":
        ec2.stop_instances(InstanceIds=[ours.id])
    tags = [{"ResourceType": "instance", "Tags": [{"Key": "Name", "Value": mine["id"]}]}]
    neighbour = ec2.run_instances(
        ImageId=ours.record.image_id,
        InstanceType="m5.large",
        MinCount=1,
        MaxCount=1,
        TagSpecifications=tags,
    )["Instances"][0]["InstanceId"]

    laptop = Client(tmp_path / "empty", {**on_aws.env, "CLOUDTRAIN_HOME": str(tmp_path / "new")})
    laptop.outputs = laptop.folder / "results"
    (found,) = laptop.json("status", "--all")
    assert (found["id"], found["project"], found["run"]["id"]) == (
        mine["id"],
        None,
        mine["run"]["id"],
    )
    assert found["spend"]["spent"] > 0 and found["id"] in laptop("status", "--all").out
    assert "No machine has" in laptop("down", "--id", "cloudtrain-my-data", code=2).err
    laptop("fetch", "--id", found["id"])
    assert laptop.steps()[-1] >= 3
    laptop("down", "--id", found["id"], "--yes")
    assert laptop.steps()[:3] == [1, 2, 3] and (laptop.outputs / "note").exists()
    assert laptop.json("status", "--all") == []
    # The record of what it cost went with the bucket, which is not the same as no cost.
    assert on_aws.json("status")["spend"]["spent"] is None
    left = {line.split()[1] for line in rig.leftovers() if not line.startswith("volume")}
    assert left == {"cloudtrain-my-data", neighbour}
    on_aws("down", "--yes")


@pytest.mark.slow
def test_down_works_through_the_bucket_when_ssh_does_not(on_aws, rig):
    on_aws.configure(run="python trainer.py --hold")("run", "--yes", "--detach")
    on_aws.wait_for_log("holding")
    rig.client_address = "203.0.113.9"
    rig.fail("AuthorizeSecurityGroupIngress", "InvalidPermission.Duplicate")
    on_aws("down", "--yes")
    assert on_aws.steps() == [1, 2, 3, 4] and rig.leftovers() == []


def test_status_all_lists_hosts_and_says_when_aws_was_not_searched(on_ssh):
    on_ssh("up")
    done = on_ssh("status", "--all")
    assert str(on_ssh.folder) in done.out and "AWS was not searched" in done.err
    (found,) = on_ssh.json("status", "--all")
    on_ssh("down", "--id", found["id"], cwd=on_ssh.folder.parent)
    assert on_ssh.json("status")["machine"]["state"] == "none"
