"""Spot machines that are lost and replaced, with real Pulumi against the rig."""

import json
import re
from pathlib import Path

import pytest

from cloudtrain.errors import CloudtrainError
from cloudtrain.transfer.bucket import Bucket, Snapshot
from cloudtrain.transfer.harvest import Harvest
from tests.client import wait_for_output
from tests.on_aws import bucket_name, calls, instance, living, on, wait_for_backup, wait_until_off
from tests.rig.waiting import wait_for

POLICY = json.loads((Path(__file__).parent.parent / "docs/iam-policy.json").read_text())
SECRET = "s3cr3t {{value}}"
# Each machine trains three steps further, and the fourth finishes.
RELAY = """\
test "$TOKEN" = "$(cat data/d/token)" && test -e made-by-setup || exit 9
echo x >> machines; count=$(wc -l < machines)
exec python trainer.py --steps $((count * 3)) $([ $count -lt 4 ] && echo --hold)
"""


@pytest.fixture
def spot(on_aws):
    return on(on_aws, spot=True, gpu="T4")


def holding(client):
    client.configure(run="python trainer.py --hold")("run", "--yes", "--detach")
    return client


def test_a_detached_run_survives_three_interruptions_and_ends_its_own_bill(spot, rig):
    s3 = rig.client("s3")
    s3.create_bucket(Bucket="mine")
    s3.put_object(Bucket="mine", Key="set/token", Body=SECRET.encode())
    reading = {"Effect": "Allow", "Action": "s3:*", "Resource": "arn:aws:s3:::mine*"}
    spot.env |= rig.enforce_policy({**POLICY, "Statement": [*POLICY["Statement"], reading]})
    spot.env["TOKEN"] = SECRET
    spot.write("relay.sh", RELAY)
    spot.configure(
        run="bash relay.sh",
        setup="touch made-by-setup",
        data={"data/d": "s3://mine/set"},
        secrets=["TOKEN"],
        limits={"idle": "5s"},
    )
    spot("up", "--yes")
    spot("train", "--fresh", "--detach")
    for number, notice in enumerate([120, None, 120]):
        wait_for_backup(
            rig, lambda run, n=number: (run.interruptions, run.saved_step) == (n, 3 * n + 3)
        )
        rig.interrupt(notice)
    wait_for_backup(rig, lambda run: run.state == "succeeded")
    wait_until_off(rig)

    status = spot.json("status")
    assert (status["machine"]["state"], status["spend"]["ended_by"]) == ("stopped", "idle")
    assert (status["run"]["state"], status["run"]["interruptions"]) == ("succeeded", 3)
    assert status["spend"]["spent"] == pytest.approx(rig.billed(), rel=0.3)
    assert len(rig.instances) == 4
    assert len({each.record.availability_zone for each in rig.instances.values()}) > 1
    packs = [c.params["Key"] for c in calls(rig, "PutObject") if "packs/" in c.params["Key"]]
    assert len(packs) == len(set(packs))
    name = bucket_name(rig)
    for item in s3.list_objects_v2(Bucket=name)["Contents"]:
        assert b"s3cr3t" not in s3.get_object(Bucket=name, Key=item["Key"])["Body"].read()

    spot("fetch", "--all")
    assert (spot.outputs / "history.txt").read_text().split() == [str(n) for n in range(1, 13)]
    assert spot.steps() == list(range(1, 13))
    assert re.findall(r"starting at step (\d+)", spot("logs").out) == ["0", "4", "6", "10"]
    spot("down")
    assert rig.leftovers() == ["bucket mine"]
    for_spot = [s["Action"] for s in POLICY["Statement"] if "Spot" in s["Sid"]]
    granted = set(re.findall(r":([A-Z]\w+)", json.dumps(for_spot)))
    implied = {"CreateOrUpdateTags", "AddTagsToResource", "CreateServiceLinkedRole"}
    assert granted - implied <= {call.action for call in rig.calls}


def test_an_attached_train_carries_on_and_a_failed_job_is_not_started_again(spot, rig):
    job = '[ -n "$CLOUDTRAIN_CHECKPOINT" ] && exec python trainer.py --steps 5 --exit 7'
    spot.configure(run=f"{job}; python trainer.py; seq 100; sleep 600")("up", "--yes")
    attached = spot.start("train")
    wait_for_output(attached, "100\n")
    wait_for_backup(rig, lambda run: run.saved_step == 3)
    rig.interrupt()
    assert attached.wait(240) == 7
    seen = attached.log.read_text()
    assert re.findall(r"saved step (\d)", seen) == list("12345") and "takes over" in seen

    wait_for_backup(rig, lambda run: run.state == "failed")
    rig.interrupt()
    wait_for(lambda: len(rig.instances) == 3, "a replacement")
    wait_for(lambda: spot.json("status")["machine"]["state"] == "ready", "its boot", 120)
    status = spot.json("status")
    assert (status["run"]["state"], status["run"]["interruptions"]) == ("failed", 1)
    spot.configure(run="python trainer.py --steps 6")
    assert "starting at step 5" in spot("train", "--resume").out
    spot("down")
    assert spot.steps() == [1, 2, 3, 4, 5, 6] and rig.leftovers() == []


@pytest.mark.slow
def test_a_budget_adds_up_across_machines_and_nothing_is_relaunched(spot, rig):
    rig.set_spot_price(3600)
    holding(spot)
    wait_for_backup(rig, lambda run: run.saved_step == 3)
    rig.set_spot_price(7200)
    rig.interrupt()
    wait_for_backup(rig, lambda run: run.interruptions == 1)
    wait_for(lambda: spot("logs", code=None).out.count("holding") == 2, "the job", 120)
    budget = rig.billed() + 30
    spot("up", "--budget", budget)
    # The machine's own call to shrink the group fails, so it can only shut down.
    rig.fail("TerminateInstanceInAutoScalingGroup", "AccessDenied", times=1)
    wait_until_off(rig)
    status = spot.json("status")
    assert (status["spend"]["ended_by"], status["spend"]["price_per_hour"]) == ("budget", 7200)
    assert (status["run"]["state"], status["run"]["saved_step"]) == ("stopped", 4)
    assert len(rig.instances) == 3 and rig.billed() < budget + 2 * 300

    (action,) = rig.client("autoscaling").describe_scheduled_actions(
        AutoScalingGroupName=bucket_name(rig)
    )["ScheduledUpdateGroupActions"]
    assert action["DesiredCapacity"] == 0
    order = [call.action for call in rig.calls]
    assert order.index("PutScheduledUpdateGroupAction") < order.index("SetDesiredCapacity")
    spot.configure(run="python trainer.py")("up", "--yes", "--budget", "100000")
    assert spot.json("status")["run"]["state"] == "stopped"
    assert "starting at step 4" in spot("train", "--resume").out


@pytest.mark.slow
def test_three_failed_boots_end_the_group(spot, rig, web):
    web.files["/set"] = b"data"
    holding(spot.configure(data={"d": f"{web.url}/set"}))
    wait_for_backup(rig, lambda run: run.saved_step == 3)
    del web.files["/set"]
    rig.interrupt()
    wait_until_off(rig)
    assert len(rig.instances) == 4
    assert spot.json("status")["spend"]["ended_by"] == "failed boot"
    spot("down")
    assert spot.steps() == [1, 2, 3] and "Can't get `data: d`" in spot("logs").out


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["down", "stop"])
def test_between_two_machines_a_job_can_still_be_ended(spot, rig, verb):
    holding(spot)
    wait_for_backup(rig, lambda run: run.saved_step == 3)
    rig.fail("RunInstances", "InsufficientInstanceCapacity")
    rig.interrupt()
    wait_for(lambda: "no capacity" in spot("status").out, "the group's refusal", 60)
    if verb == "stop":
        assert spot.json("stop")["state"] == "stopped"
        rig.clear_faults()
        spot("up")
        assert spot.json("status")["run"]["state"] != "running"
    else:
        assert "--yes" in spot("down", code=2).err
    spot("down", "--yes")
    assert spot.steps() == [1, 2, 3] and rig.leftovers() == []


@pytest.mark.slow
def test_a_group_with_no_room_is_removed_before_the_next_region(spot, rig):
    rig.set_spot_price(0.1, zone="us-east-1a")
    rig.fail("RunInstances", "InsufficientInstanceCapacity", when=lambda p: "east" in p["Region"])
    said = on(spot, spot=True, regions=["us-west-2", "us-east-1"])("up", "--yes").err
    assert re.search(r"no capacity\n +g4dn.xlarge, .* in us-east-1a, ", said)
    assert instance(rig).record.region_name == "us-west-2"
    order = [(call.action, call.region) for call in rig.calls]
    deleted = order.index(("DeleteAutoScalingGroup", "us-east-1"))
    assert deleted < order.index(("CreateAutoScalingGroup", "us-west-2"))
    spot("down")
    assert rig.leftovers() == [] and not living(rig)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_real_tensorflow_ends_with_the_weights_of_an_unbroken_run(client, rig, tmp_path):
    from tests.client import Client
    from tests.test_tensorflow import from_template, weights

    steps = ["--", "--steps", "6000"]
    unbroken = from_template(Client(tmp_path / "unbroken", client.env))
    unbroken("run", *steps)
    client.env.update(rig.env)
    on(from_template(client), spot=True, gpu="none", instance_type="m5.large")
    client.configure(limits={"idle": "5s"})("run", "--yes", "--detach", *steps)
    step = 0
    for number, notice in enumerate([120, None, 120]):
        further = lambda run, n=number, s=step: run.interruptions == n and (run.saved_step or 0) > s  # noqa: E731
        step = wait_for_backup(rig, further).saved_step
        rig.interrupt(notice)
    wait_for_backup(rig, lambda run: run.state == "succeeded")
    wait_until_off(rig)
    assert client.json("status")["run"]["interruptions"] == 3
    client("fetch")
    assert weights(client) == weights(unbroken)


def test_a_dying_machine_cannot_displace_its_successor(rig):
    s3 = rig.client("s3")
    s3.create_bucket(Bucket="backup")
    dying, successor = Bucket(s3, "backup"), Bucket(s3, "backup")
    successor.commit(Snapshot(None, Harvest(newest=["new"])), 2, lambda: 2)
    with pytest.raises(CloudtrainError, match="newer machine"):
        dying.commit(Snapshot(None, Harvest(newest=["old"])), 1, lambda: 2)
    # Even if it learns of the successor only after writing.
    with pytest.raises(CloudtrainError, match="newer machine"):
        dying.commit(Snapshot(None, Harvest(newest=["old"])), 1, iter([1, 2]).__next__)
    assert Bucket(s3, "backup").latest.harvest.newest == ["new"]
