"""The aws provider, with real Pulumi against the rig."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.client import wait_for_output
from tests.on_aws import calls, instance, on, stop_after_final_backup, wait_for_backup
from tests.rig import Rig
from tests.rig.waiting import wait_for

ROOT = Path(__file__).parent.parent


def test_the_machine_is_locked_down_and_a_second_up_changes_nothing(on_aws, rig):
    question = on_aws("up", code=2).err
    assert "g4dn.xlarge" in question and "--yes" in question
    assert rig.leftovers() == []
    for action, late in (("PutRolePolicy", "NoSuchEntity"), ("PutBucketTagging", "NoSuchBucket")):
        rig.fail(action, late, times=2)
    assert on_aws.json("up", "--yes")["gpus"] == ["Tesla T4"]

    (launch,) = calls(rig, "RunInstances")
    assert launch.params["MetadataOptions.HttpTokens"] == "required"
    assert launch.params["BlockDeviceMapping.1.Ebs.Encrypted"] == "true"
    assert b"PRIVATE KEY" not in instance(rig).user_data
    before = len(rig.calls)
    assert not on_aws.json("up")["changed"]
    assert all(call.action.startswith(("Describe", "Get")) for call in rig.calls[before:])

    rig.client_address = "203.0.113.9"
    on_aws("train")
    ours = [{"Name": "tag-key", "Values": ["cloudtrain:machine"]}]
    (group,) = rig.client("ec2").describe_security_groups(Filters=ours)["SecurityGroups"]
    ranges = [entry["CidrIp"] for rule in group["IpPermissions"] for entry in rule["IpRanges"]]
    assert ranges == ["203.0.113.9/32"]
    assert "cloudtrain down" in on(on_aws, gpu="L4")("up", code=2).err


def test_the_documented_policy_is_enough_with_no_default_vpc_and_all_of_it_is_needed(on_aws, rig):
    policy = json.loads((ROOT / "docs/iam-policy.json").read_text())
    policy["Statement"] = [each for each in policy["Statement"] if "Spot" not in each["Sid"]]
    on_aws.env.update(rig.enforce_policy(policy))
    rig.delete_default_vpc()
    on(on_aws, gpu="none", instance_type="m5.large")("up", "--yes")
    rig.client_address = "203.0.113.9"
    on_aws("train")
    on_aws.remote("true")
    assert len(on_aws.json("status", "--all")) == 1
    rig.client("ec2").stop_instances(InstanceIds=[instance(rig).id])
    on_aws("down")
    assert on_aws.steps() == [1, 2, 3]
    assert rig.leftovers() == []

    granted = set(re.findall(r'"(?:[a-z0-9]+):([A-Z]\w+)"(?!:)', json.dumps(policy)))
    implied = {
        "CreateTags",
        "PassRole",
        "TagRole",
        "TagInstanceProfile",
        "ListBucket",
        "ListAllMyBuckets",
        "DeleteObject",
        "CreatePlacementGroup",  # test_nodes.py has these two
        "DeletePlacementGroup",
    }
    assert granted - implied <= {call.action for call in rig.calls}


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"regions": ["us-esat-1"]}, "Did you mean `us-east-1`?"),
        ({"instance_type": "g4dn.xlrage"}, "Did you mean `g4dn.xlarge`?"),
        ({"instance_type": "m5.large"}, "gpu: none"),
        ({"instance_type": "g5g.xlarge"}, "not x86"),
        ({"gpu": "A10"}, "Did you mean `A10G`?"),
        ({"gpu": "K80"}, "The nearest is `gpu: T4`"),
        ({"disk": 20}, "75 GB"),
    ],
)
def test_what_cannot_be_rented_is_refused_first(on_aws, rig, keys, advice):
    refusal = on(on_aws, **keys)("up", "--yes", code=2).err
    assert advice in refusal and "cloudtrain.yaml:" in refusal
    assert rig.leftovers() == []


def test_missing_credentials_and_an_unreachable_cloud(client):
    on(client.with_trainer(), regions=["us-east-1"])
    assert "AWS_ACCESS_KEY_ID" in client("up", "--yes", code=1).err
    client.env["AWS_PROFILE"] = "typo"
    assert "typo" in client("up", "--yes", code=1).err
    del client.env["AWS_PROFILE"]
    client.env |= {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    assert "Can't reach AWS" in client("up", "--yes", code=1).err
    assert client.json("status")["machine"]["state"] == "none"


def test_a_refused_launch_leaves_nothing(on_aws, rig):
    rig.fail("RunInstances", "UnauthorizedOperation")
    assert "may not call RunInstances" in on_aws("up", "--yes", code=1).err
    assert rig.leftovers() == []


def test_a_finished_run_comes_home_from_the_bucket_with_the_machine_off(on_aws, rig):
    on_aws.configure(
        run="echo w > stray; head -c 9000000 /dev/urandom > outputs/big; python trainer.py"
    )
    on_aws("up", "--yes")
    on_aws("train", "--detach")
    stop_after_final_backup(rig)
    (big,) = instance(rig).home.glob("cloudtrain/projects/*/work/outputs/big")
    expected = big.read_bytes()
    status = on_aws.json("status")
    assert status["machine"]["state"] == "stopped"
    assert (status["run"]["state"], status["run"]["step"]) == ("succeeded", 3)
    on_aws("fetch")
    copies = {each["step"]: each["copies"] for each in on_aws.json("checkpoints")}
    assert copies == {3: ["local", "bucket"], 2: ["bucket"], 1: ["bucket"]}
    assert "saved step 3" in on_aws("logs").out
    on_aws("down")
    assert on_aws.steps() == [1, 2, 3]
    assert (on_aws.outputs / "big").read_bytes() == expected
    assert (on_aws.outputs / "_cloudtrain/elsewhere/stray").exists()
    assert not calls(rig, "StartInstances") and rig.leftovers() == []


def test_a_stopped_disk_with_newer_work_is_kept_until_it_is_fetched(on_aws, rig):
    on_aws("up", "--yes")
    on_aws("train")
    on_aws.remote("echo by hand > outputs/export")
    stop_after_final_backup(rig)
    rig.fail("StartInstances", "InsufficientInstanceCapacity")
    assert "disk and bucket are kept" in on_aws("down", code=1).err
    assert instance(rig).state == "stopped"
    rig.clear_faults()
    on_aws("down")
    assert (on_aws.outputs / "export").read_text() == "by hand\n"
    assert rig.leftovers() == []


def test_an_instance_deleted_in_the_console_leaves_its_last_checkpoint(on_aws, rig):
    on_aws("up", "--yes")
    on_aws("train", "--detach", "--", "--hold")
    wait_for_backup(rig, lambda run: run.step == 3)
    rig.fail("PutObject", "AccessDenied")
    rig.client("ec2").terminate_instances(InstanceIds=[instance(rig).id])
    status = on_aws.json("status")
    assert (status["machine"]["state"], status["run"]["state"]) == ("none", "interrupted")
    assert "cloudtrain down" in on_aws("up", "--yes", code=1).err
    on_aws("down")
    on_aws("down")
    assert on_aws.steps() == [1, 2, 3]
    assert rig.leftovers() == []


def test_down_is_refused_with_another_account_and_finishes_after_an_outage(on_aws, rig, tmp_path):
    on_aws.configure(setup="exit 4")
    failure = on_aws("up", "--yes", code=1).err
    assert "exit code 4" in failure and "bill until" in failure
    with Rig(tmp_path / "other") as other:
        on_aws.env.update(other.env)
        assert rig.account in on_aws("down", code=1).err
    on_aws.env.update(rig.env)
    rig.fail("DeleteBucket", "AccessDenied")
    assert "cloudtrain down" in on_aws("down", code=1).err
    rig.clear_faults()
    on_aws("down")
    assert rig.leftovers() == []


def test_a_whole_run_under_the_rig_command_leaks_nothing(client):
    on(client.with_trainer())
    journey = ["sh", "-c", 'cd "$0" && "$1" -m cloudtrain run --yes', client.folder, sys.executable]
    command = [sys.executable, "-m", "tests.rig", "--", *journey]
    done = subprocess.run(command, cwd=ROOT, env=client.env, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "leaked: 0"), done.stderr
    assert client.steps() == [1, 2, 3]


def test_a_dry_run_prints_the_plan_and_a_stack_that_cannot_work_is_not_rented(on_aws, rig):
    plan = on_aws.configure(stack="tensorflow")("up", "--dry-run").out
    assert "Renting a g4dn.xlarge" in plan and "deep-learning image" in plan
    assert "TensorFlow 2.22.1 with CUDA 12.9" in plan
    on_aws.configure(stack="tensorflow==1.15.5")
    assert "g5.xlarge" not in on_aws("up", "--dry-run").out
    refusal = on(on_aws, gpu="L4")("up", "--yes", code=2).err
    assert "can't use this GPU (Ada)" in refusal and "`tensorflow==2.22.1`" in refusal
    assert rig.leftovers() == []


def test_the_disk_allows_for_data_and_a_dead_link_is_found_first(on_aws, web):
    on_aws.configure(data={"d": f"{web.url}/set.tar"})
    assert "There is nothing at" in on_aws("up", "--yes", code=2).err
    web.files["/set.tar"], web.claimed_size = b"", 100 * 10**9
    assert "435 GB of disk" in on_aws("up", "--dry-run").out


def test_run_ends_properly_if_the_machine_stopped_while_the_laptop_slept(on_aws, rig):
    process = on_aws.configure(
        run="python trainer.py; until [ -e ~/go ]; do sleep 0.1; done"
    ).start("run", "--yes")
    wait_for_output(process, "saved step 3")
    process.send_signal(signal.SIGSTOP)
    (instance(rig).home / "go").touch()
    stop_after_final_backup(rig)
    process.send_signal(signal.SIGCONT)
    assert process.wait(300) == 0, process.log.read_text()
    assert on_aws.steps() == [1, 2, 3] and rig.leftovers() == []


@pytest.mark.parametrize("stopped", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_backup_keeps_a_checkpoint_that_the_job_is_rewriting(on_aws, rig, stopped):
    job = "cp weights.bin outputs/last.keras; until [ -e ~/go ]; do sleep 0.1; done"
    on_aws.configure(run=f"{job}; echo half > outputs/last.keras; exit 1")("up", "--yes")
    on_aws("train", "--detach")
    wait_for(lambda: "bucket" in on_aws("checkpoints").out, "a backup", 120)
    (instance(rig).home / "go").touch()
    stop_after_final_backup(rig) if stopped else on_aws.wait_for_end()
    on_aws("down")
    assert (on_aws.outputs / "last.keras").read_bytes() == (
        on_aws.folder / "weights.bin"
    ).read_bytes()
    assert (on_aws.outputs / "_cloudtrain/broken/last.keras").read_text() == "half\n"
