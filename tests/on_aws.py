"""Looking at what a project has in the rig."""

from cloudtrain.infra.finding import NAME
from cloudtrain.transfer.bucket import Bucket
from tests.rig.waiting import wait_for


def on(client, **keys):
    return client.configure(machine={"provider": "aws", **keys})


def calls(rig, action):
    return [call for call in rig.calls if call.action == action]


def living(rig):
    return [each for each in list(rig.instances.values()) if each.state != "terminated"]


def instance(rig):
    (found,) = living(rig)
    return found


def bucket_name(rig):
    buckets = rig.client("s3").list_buckets()["Buckets"]
    return next(each["Name"] for each in buckets if NAME.fullmatch(each["Name"]))


def wait_for_backup(rig, condition):
    """The run in the first snapshot to meet the condition."""
    bucket = Bucket(rig.client("s3"), bucket_name(rig))

    def met():
        bucket.refresh()
        return bucket.latest and condition(run := bucket.latest.run) and run

    return wait_for(met, "a backup", 240, pause=0.3)


def wait_until_off(rig):
    def off():
        return not rig.desired() and all(each.state == "stopped" for each in living(rig))

    wait_for(off, "the machine to stop", 240, pause=0.2)


def stop_after_final_backup(rig):
    wait_for_backup(rig, lambda run: run.state != "running")
    rig.client("ec2").stop_instances(InstanceIds=[instance(rig).id])
