"""The rig's Auto Scaling groups and spot machines, proved with plain boto3 and curl."""

import base64
import json
from datetime import UTC, datetime, timedelta

from tests.rig import Rig
from tests.rig.images import IMAGES
from tests.rig.waiting import wait_for
from tests.test_rig import allow, error_of, policy

NAME = {"AutoScalingGroupName": "ours"}
TAGS = [{"Key": "ours", "Value": "1"}]
TAGGED = [{"Name": "tag:ours", "Values": ["1"]}]

# Runs each script that appears in the home folder.
USER_DATA = r"""#!/bin/bash
cd "$(getent passwd ubuntu | cut -d: -f6)"
at=${AWS_EC2_METADATA_SERVICE_ENDPOINT:?}/latest
pass=$(curl -sX PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 600' "$at/api/token")
meta() { curl -sfH "X-aws-ec2-metadata-token: $pass" "$at/meta-data/$1"; }
field() { meta iam/security-credentials/ours | sed -n "s/.*\"$1\" : \"\(.*\)\".*/\1/p"; }
key=$(field AccessKeyId) secret=$(field SecretAccessKey) token=$(field Token)
region=$(meta placement/region) hash=UNSIGNED-PAYLOAD
aws() {
    curl -s -o reply -w '%{http_code} ' --aws-sigv4 "aws:amz:$region:$1" -u "$key:$secret" \
        -H "x-amz-security-token: $token" ${hash+-H "x-amz-content-sha256: $hash"} \
        "${@:3}" "${AWS_ENDPOINT_URL:?}/$2"
    grep -oP '(?<=<Code>)\w+' reply
}
leave() (
    unset hash
    aws autoscaling '' -d Action=TerminateInstanceInAutoScalingGroup -d Version=2011-01-01 \
        -d "InstanceId=$(meta instance-id)" -d "ShouldDecrementDesiredCapacity=$1"
)
trap 'aws s3 ours/last-words -T reply; leave false; exit' TERM
while :; do
    [ -e order ] && { (. ./order) &> partial; rm order; mv partial answer; }
    sleep 0.02
done
"""


def ask(instance, script):
    answer = instance.home / "answer"
    answer.unlink(missing_ok=True)
    (instance.home / "next").write_text(script)
    (instance.home / "next").rename(instance.home / "order")
    wait_for(answer.exists, "the machine's answer")
    return answer.read_text().strip()


class Spot:
    """A group, and all that it needs."""

    def __init__(self, rig, env=None):
        self.rig = rig
        self.ec2, self.scaling = (rig.client(name, env=env) for name in ("ec2", "autoscaling"))
        self.s3, self.iam, admin = (rig.client(name) for name in ("s3", "iam", "ec2"))
        place = {"CreateBucketConfiguration": {"LocationConstraint": rig.region}}
        self.s3.create_bucket(Bucket="ours", **({} if rig.region == "us-east-1" else place))
        self.iam.create_role(RoleName="ours", AssumeRolePolicyDocument="{}")
        self.iam.create_instance_profile(InstanceProfileName="ours")
        self.iam.add_role_to_instance_profile(InstanceProfileName="ours", RoleName="ours")
        self.grant("bucket", "s3:*Object", "arn:aws:s3:::ours/*")
        subnets = sorted(admin.describe_subnets()["Subnets"], key=lambda s: s["AvailabilityZone"])
        self.subnets = ",".join(subnet["SubnetId"] for subnet in subnets[:2])
        self.firewall = admin.create_security_group(GroupName="ours", Description="ours")["GroupId"]

    def grant(self, name, action, resource):
        document = policy(allow(action, resource))
        self.iam.put_role_policy(RoleName="ours", PolicyName=name, PolicyDocument=document)

    def make_template(self, kinds=("instance", "volume", "spot-instances-request"), **changes):
        interface = {"DeviceIndex": 0, "Groups": [self.firewall], "AssociatePublicIpAddress": True}
        data = {
            "ImageId": IMAGES[1].id(self.rig.region),
            "UserData": base64.b64encode(USER_DATA.encode()).decode(),
            "IamInstanceProfile": {"Name": "ours"},
            "MetadataOptions": {"HttpTokens": "required"},
            "NetworkInterfaces": [interface],
            "BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 30}}],
            "TagSpecifications": [{"ResourceType": kind, "Tags": TAGS} for kind in kinds],
        }
        self.ec2.create_launch_template(
            LaunchTemplateName="ours",
            LaunchTemplateData=data | changes,
            TagSpecifications=[{"ResourceType": "launch-template", "Tags": TAGS}],
        )
        return self

    def make_group(self, spot=True):
        template = {
            "LaunchTemplateSpecification": {"LaunchTemplateName": "ours"},
            "Overrides": [{"InstanceType": "g5.xlarge"}, {"InstanceType": "g4dn.xlarge"}],
        }
        shares = {"OnDemandPercentageAboveBaseCapacity": 0} if spot else {}
        self.scaling.create_auto_scaling_group(
            **NAME,
            MixedInstancesPolicy={"LaunchTemplate": template, "InstancesDistribution": shares},
            VPCZoneIdentifier=self.subnets,
            MinSize=0,
            MaxSize=1,
            DesiredCapacity=0,
            Tags=TAGS,
        )
        return self

    def describe(self):
        found = self.scaling.describe_auto_scaling_groups(Filters=TAGGED)["AutoScalingGroups"]
        return found[0] if found else None

    def activities(self):
        return self.scaling.describe_scaling_activities(**NAME)["Activities"]

    def want(self, number):
        self.scaling.set_desired_capacity(**NAME, DesiredCapacity=number)

    def machine(self, number):
        wait_for(lambda: len(self.rig.instances) >= number, "a launch")
        instance = list(self.rig.instances.values())[number - 1]
        assert self.describe()["Instances"][0]["InstanceId"] == instance.id
        return instance

    def record(self, instance):
        reply = self.ec2.describe_instances(InstanceIds=[instance.id], Filters=TAGGED)
        return reply["Reservations"][0]["Instances"][0]


def test_group_replaces_its_machine_until_that_ends_it(rig):
    group = Spot(rig).make_template().make_group()
    group.grant("leave", "autoscaling:Terminate*", group.describe()["AutoScalingGroupARN"])
    rig.set_spot_price(0.1, "g4dn.xlarge", "us-east-1b")
    group.want(1)
    assert (rig.desired(), rig.instances) == (1, {})
    first = group.machine(1)
    record = group.record(first)
    assert (record["InstanceLifecycle"], record["InstanceType"]) == ("spot", "g4dn.xlarge")
    assert record["MetadataOptions"]["HttpTokens"] == "required"
    assert record["SecurityGroups"][0]["GroupId"] == group.firewall
    assert record["PublicIpAddress"].startswith("127.")
    assert group.ec2.describe_volumes(Filters=TAGGED)["Volumes"][0]["Size"] == 30
    facts = "meta instance-life-cycle; meta placement/availability-zone; meta spot/instance-action"
    assert ask(first, facts) == "spotus-east-1b"
    assert error_of(group.ec2.stop_instances, InstanceIds=[first.id]) == "UnsupportedOperation"

    assert rig.interrupt(notice=None) is first
    assert not first.running
    assert group.record(first)["StateReason"]["Code"] == "Server.SpotInstanceTermination"
    second = group.machine(2)
    assert ask(second, "meta placement/availability-zone") == "us-east-1a"
    rig.interrupt(notice=60)
    notice = json.loads(ask(second, "meta spot/instance-action"))
    assert notice["action"] == "terminate"
    assert 50 < (datetime.fromisoformat(notice["time"]) - datetime.now(UTC)).total_seconds() <= 60
    rig.interrupt(notice=0.2)
    third = group.machine(3)
    assert group.s3.list_objects_v2(Bucket="ours")["KeyCount"] == 0  # Neither got SIGTERM.

    ask(third, "shutdown -h now")
    assert ask(group.machine(4), "leave false") == "200"
    assert ask(group.machine(5), "leave true") == "200"
    assert rig.desired() == 0
    wait_for(lambda: not group.describe()["Instances"])
    assert rig.leaked() == ["bucket ours", "group ours in us-east-1"]
    assert {activity["StatusCode"] for activity in group.activities()} == {"Successful"}


def test_group_reports_failures_keeps_its_schedule_and_is_deleted(rig):
    group = Spot(rig).make_template().make_group()
    scaling = group.scaling
    rig.fail("RunInstances", "InsufficientInstanceCapacity")
    assert error_of(group.want, number=2) == "ValidationError"
    group.want(1)
    failed = wait_for(group.activities)[:2]
    assert [json.loads(a["Details"])["Availability Zone"][-1] for a in failed] == ["b", "a"]
    assert failed[0]["StatusCode"] == "Failed"
    assert failed[0]["StatusMessage"] == (
        "Could not launch Spot Instances. InsufficientInstanceCapacity - There is no Spot "
        "capacity available that matches your request. Launching EC2 instance failed."
    )
    rig.set_quota("L-3819A6DF", 0)
    rig.clear_faults()
    wait_for(lambda: "MaxSpotInstanceCountExceeded - Max" in group.activities()[0]["StatusMessage"])
    rig.fail("RunInstances", "Unavailable", when=lambda p: p["InstanceType"] == "g4dn.xlarge")
    rig.set_quota("L-3819A6DF", 4)
    assert group.machine(1).record.instance_type == "g5.xlarge"

    put = scaling.put_scheduled_update_group_action
    end = {**NAME, "ScheduledActionName": "end", "DesiredCapacity": 0}
    assert error_of(put, **end, StartTime=datetime.now(UTC)) == "ValidationError"
    put(**end, StartTime=(later := datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)))
    [action] = scaling.describe_scheduled_actions(**NAME)["ScheduledUpdateGroupActions"]
    assert (action["StartTime"], action["DesiredCapacity"]) == (later, 0)
    put(**end, StartTime=datetime.now(UTC) + timedelta(seconds=1))
    wait_for(lambda: not group.describe()["Instances"])
    assert scaling.describe_scheduled_actions(**NAME)["ScheduledUpdateGroupActions"] == []

    group.want(1)
    last = group.machine(2)
    assert error_of(scaling.delete_auto_scaling_group, **NAME) == "ResourceInUse"
    scaling.delete_auto_scaling_group(**NAME, ForceDelete=True)
    assert group.describe()["Status"] == "Delete in progress"
    wait_for(lambda: not group.describe())
    assert last.state == "terminated"
    group.ec2.terminate_instances(InstanceIds=[last.id])
    assert error_of(scaling.delete_auto_scaling_group, **NAME) == "ValidationError"
    assert len(group.ec2.describe_launch_templates(Filters=TAGGED)["LaunchTemplates"]) == 1
    assert "launch template ours in us-east-1" in rig.leftovers()
    group.ec2.delete_launch_template(LaunchTemplateName="ours")
    assert not [line for line in rig.leftovers() if line.startswith(("group", "launch"))]


def test_machine_signs_its_calls_even_while_it_is_stopped(rig):
    group = Spot(rig).make_template(kinds=["instance"]).make_group(spot=False)
    group.want(1)
    first = group.machine(1)
    assert ask(first, "meta instance-life-cycle; echo a=b > file") == "on-demand"
    put = "aws s3 ours/a/b -T file"
    for script, answer in [
        (f"{put} -H 'If-None-Match: *'", "200"),
        (f"{put} -H 'If-None-Match: *'", "412 PreconditionFailed"),
        (f"hash=$(sha256sum < file | cut -c -64) {put}", "200"),
        ("aws s3 ours/a/b; cat reply", "200 a=b"),
        ("aws s3 ours/c -X PUT --data-binary @file; aws s3 ours/c; cat reply", "200 200 a=b"),
        (f"hash=$(sha256sum < order | cut -c -64) {put}", "400 XAmzContentSHA256Mismatch"),
        (f"hash= {put}", "400 InvalidRequest"),
        (f"secret=wrong {put}", "403 SignatureDoesNotMatch"),
        (f"token=wrong {put}", "400 InvalidToken"),
        (f"region=eu-west-1 {put}", "400 AuthorizationHeaderMalformed"),
        ("secret=wrong leave true", "403 SignatureDoesNotMatch"),
        ("leave true", "403 AccessDenied"),
    ]:
        assert ask(first, script) == answer, script

    before = len(rig.calls)
    group.ec2.stop_instances(InstanceIds=[first.id])
    last_calls = [
        (call.action, call.error) for call in rig.calls[before:] if call.caller != "admin"
    ]
    assert last_calls == [
        ("PutObject", None),
        ("TerminateInstanceInAutoScalingGroup", "AccessDenied"),
    ]
    second = group.machine(2)
    assert first.state == "terminated"
    group.ec2.terminate_instances(InstanceIds=[second.id])
    group.machine(3)


def test_template_is_checked(rig):
    group = Spot(rig)
    assert error_of(group.make_group) == "ValidationError"
    assert error_of(group.make_template, UserData=USER_DATA) == "InvalidUserData.Malformed"
    group.make_template(IamInstanceProfile={"Name": "missing"})
    assert error_of(group.make_group) == "ValidationError"


def test_maker_of_a_group_needs_every_permission(rig):
    asked, held = ({"Null": {f"aws:{kind}Tag/ours": "false"}} for kind in ("Request", "Resource"))
    groups = "arn:aws:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/ours"
    linked = {"StringEquals": {"iam:AWSServiceName": "autoscaling.amazonaws.com"}}
    needed = [
        allow("autoscaling:CreateAutoScalingGroup", groups, Condition=asked),
        allow("ec2:RunInstances"),
        allow("iam:PassRole", "arn:aws:iam::*:role/ours"),
        allow("iam:CreateServiceLinkedRole", Condition=linked),
    ]
    others = [
        allow("ec2:CreateLaunchTemplate", "arn:aws:ec2:*:*:launch-template/*", Condition=asked),
        allow("ec2:CreateTags", Condition={"Null": {"ec2:CreateAction": "false"}}),
        allow(["ec2:DeleteLaunchTemplate", "autoscaling:Delete*"], Condition=held),
        allow("autoscaling:Describe*"),
    ]
    group = Spot(rig, rig.enforce_policy(policy(*others))).make_template()

    def without(missing):
        env = rig.enforce_policy(policy(*others, *(s for s in needed if s is not missing)))
        group.scaling = rig.client("autoscaling", env=env)

    for statement in needed:
        without(statement)
        assert error_of(group.make_group) == "AccessDenied", statement
    for statement in None, needed[-1]:  # The second group finds AWS's role there.
        without(statement)
        group.make_group()
        assert error_of(group.want, number=1) == "AccessDenied"
        group.scaling.delete_auto_scaling_group(**NAME)
        wait_for(lambda: not group.describe())
    group.ec2.delete_launch_template(LaunchTemplateName="ours")


def test_china_is_another_partition(tmp_path):
    with Rig(tmp_path, region="cn-north-1") as rig:
        group = Spot(rig).make_template().make_group()
        assert group.describe()["AutoScalingGroupARN"].startswith("arn:aws-cn:autoscaling:")
        group.want(1)
        machine = group.machine(1)
        assert ask(machine, "aws s3 ours/key -T order") == "403 AccessDenied"
        group.grant("bucket", "s3:*Object", "arn:aws-cn:s3:::ours/*")
        assert ask(machine, "aws s3 ours/key -T order") == "200"
        link = group.s3.generate_presigned_url("put_object", {"Bucket": "ours", "Key": "link"})
        assert ask(machine, f"curl -sSf -T order '{link}'") == ""
        assert group.s3.list_objects_v2(Bucket="ours")["KeyCount"] == 2
        assert "bucket ours" in rig.leaked()
        assert rig.billed() > 0

        place = {"InstanceType": "g4dn.xlarge", "Placement": {"AvailabilityZone": "cn-north-1b"}}
        group.ec2.run_instances(ImageId=IMAGES[0].id(rig.region), MinCount=1, MaxCount=1, **place)
        assert rig.client("sts").get_caller_identity()["Arn"].startswith("arn:aws-cn:")
        assert error_of(rig.client("ec2", "us-east-1").describe_regions) == "AuthFailure"
