"""The rig and the SSH host, proved with plain boto3 and paramiko."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import paramiko
import psutil
import pytest
from botocore.exceptions import ClientError

from tests.rig import Rig
from tests.rig.images import IMAGES
from tests.rig.sandbox import write_key
from tests.rig.waiting import wait_for
from tests.sshd import SshHost

ROOT = Path(__file__).parent.parent
DEEP_LEARNING, UBUNTU, UBUNTU_ARM = (image.id("us-east-1") for image in IMAGES)

USER_DATA = """\
#!/bin/bash
set -eu
home=$(getent passwd ubuntu | cut -d: -f6)
install -d -m 700 -o ubuntu -g ubuntu "$home/.ssh"
echo '{public_key}' > /run/key
install -m 600 -o ubuntu -g ubuntu /run/key "$home/.ssh/authorized_keys"
echo 'MaxAuthTries 5' > /etc/ssh/sshd_config.d/rig-test.conf
systemctl try-reload-or-restart ssh
echo first >> "$home/boots"

cat > /var/lib/cloud/scripts/per-boot/rig-test <<EOF
#!/bin/bash
echo boot >> $home/boots
(until pgrep -f 'sleep 98[7]' > /dev/null; do sleep 0.1; done; shutdown -h now) &
EOF
chmod +x /var/lib/cloud/scripts/per-boot/rig-test
/var/lib/cloud/scripts/per-boot/rig-test

{{ grep ^Port /etc/ssh/sshd_config; cat /etc/ssh/ssh_host_ed25519_key.pub; }} > /run/hello
curl -fsS -T /run/hello '{url}'
"""


def connect(address, port, user, **credentials):
    client = paramiko.SSHClient()
    client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
    client.connect(address, port, user, look_for_keys=False, allow_agent=False, **credentials)
    return client


def log_in(host, **options):
    return connect("127.0.0.1", host.port, host.user, key_filename=str(host.key), **options)


def run(client, command, **options):
    return client.exec_command(f"exec 2>&1; {command}", **options)[1].read().decode().strip()


def host_key(client):
    return client.get_transport().get_remote_server_key().get_base64()


def accepts(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def error_of(function, **params):
    with pytest.raises(ClientError) as caught:
        function(**params)
    return caught.value.response["Error"]["Code"]


def processes_in(folder):
    return [p for p in psutil.process_iter(["cwd"]) if str(folder) in (p.info["cwd"] or "")]


def allow(action, resource="*", **more):
    return {"Effect": "Allow", "Action": action, "Resource": resource, **more}


def policy(*statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def launch(ec2, **changes):
    params = {"ImageId": UBUNTU, "InstanceType": "t3.micro", "MinCount": 1, "MaxCount": 1}
    return ec2.run_instances(**{**params, **changes})["Instances"][0]


class Machine:
    """An instance that is launched the way cloudtrain does it."""

    def __init__(self, rig, subnet=None, **changes):
        self.ec2, self.s3, iam = (rig.client(name) for name in ("ec2", "s3", "iam"))
        self.key = rig.folder / "key"
        self.s3.create_bucket(Bucket="work")
        trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "ec2"}}
        iam.create_role(RoleName="machine", AssumeRolePolicyDocument=policy(trust))
        access = policy(allow("s3:PutObject", "arn:aws:s3:::work/*"))
        iam.put_role_policy(RoleName="machine", PolicyName="work", PolicyDocument=access)
        iam.create_instance_profile(InstanceProfileName="machine")
        iam.add_role_to_instance_profile(InstanceProfileName="machine", RoleName="machine")

        subnet = subnet or self.ec2.describe_subnets()["Subnets"][0]
        self.group = self.ec2.create_security_group(
            GroupName="ssh", Description="ssh", VpcId=subnet["VpcId"]
        )["GroupId"]
        self.admit(rig.client_address)
        url = self.s3.generate_presigned_url("put_object", {"Bucket": "work", "Key": "hello"})
        interface = {"SubnetId": subnet["SubnetId"], "Groups": [self.group]}
        self.reply = launch(
            self.ec2,
            NetworkInterfaces=[{"DeviceIndex": 0, "AssociatePublicIpAddress": True, **interface}],
            IamInstanceProfile={"Name": "machine"},
            UserData=USER_DATA.format(public_key=write_key(self.key), url=url),
            **changes,
        )
        self.id = self.reply["InstanceId"]
        wait_for(lambda: self.s3.list_objects_v2(Bucket="work")["KeyCount"], "the user data")
        hello = self.s3.get_object(Bucket="work", Key="hello")["Body"].read().decode().split()
        self.port, self.host_key = int(hello[1]), hello[3]

    def admit(self, address):
        self.ec2.authorize_security_group_ingress(
            GroupId=self.group, IpProtocol="tcp", FromPort=22, ToPort=22, CidrIp=f"{address}/32"
        )

    def describe(self):
        return self.ec2.describe_instances(InstanceIds=[self.id])["Reservations"][0]["Instances"][0]

    @property
    def address(self):
        address = self.describe().get("PublicIpAddress")
        assert address is None or address.startswith("127.")
        return address

    def log_in(self):
        wait_for(lambda: accepts(self.address, self.port), "sshd")
        return connect(self.address, self.port, "ubuntu", key_filename=str(self.key))


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path / "rig") as rig:
        yield rig


def test_host_has_its_own_home_environment_and_processes(tmp_path):
    host = SshHost(tmp_path, env={"WORDS": 'a "b" \\c'}, bashrc="export FROM_RC=1")
    with host, log_in(host) as client:
        assert run(client, 'echo "$WORDS"; pwd') == f'a "b" \\c\n{host.home}'
        assert run(client, "bash -lc 'echo $FROM_RC'") == "1"
        assert run(client, "tty", get_pty=True).startswith("/dev/pts/")
        assert run(client, "python3 -c 'import sys; print(sys.prefix)'") == sys.base_prefix
        assert run(client, "pgrep -f 'rig/init[.]py'") == "1"
        assert run(client, "for f in /usr/lib /usr/bin; do test -w $f && echo $f; done") == ""
        assert run(client, 'f=$(mktemp -p "$UV_CACHE_DIR"); ln "$f" link; rm "$f"') == ""


def test_host_with_a_password_takes_nothing_else(tmp_path):
    with SshHost(tmp_path, password="open sesame", path="/nowhere") as host:
        with connect("127.0.0.1", host.port, host.user, password="open sesame") as client:
            assert run(client, "echo $PATH") == "/nowhere"
        with pytest.raises(paramiko.AuthenticationException):
            log_in(host, password="wrong")


def test_host_can_be_a_jump_host(tmp_path):
    with SshHost(tmp_path / "a") as jump, SshHost(tmp_path / "b") as far, log_in(jump) as first:
        ends = ("127.0.0.1", far.port), ("127.0.0.1", 0)
        with log_in(far, sock=first.get_transport().open_channel("direct-tcpip", *ends)) as second:
            assert run(second, "pwd") == str(far.home)


def test_host_loses_processes_but_not_its_key_in_a_power_cut(tmp_path):
    with SshHost(tmp_path) as host:
        with log_in(host) as client:
            run(client, "setsid sleep 600 &> /dev/null &")
            key = host_key(client)
        assert processes_in(host.home)
        host.stop()
        assert not processes_in(host.home)
        host.start()
        with log_in(host) as client:
            assert host_key(client) == key
        host.replace_host_key()
        with log_in(host) as client:
            assert host_key(client) != key
            run(client, "grep -q 'Stands in' /sbin/shutdown && /sbin/shutdown -h now")
        wait_for(lambda: not host.running)
        assert host.power_calls == ["shutdown -h now"]


def test_life_of_an_instance(rig):
    machine = Machine(rig, ImageId=DEEP_LEARNING, InstanceType="g4dn.12xlarge")
    ec2, ids, home = machine.ec2, [machine.id], rig.instances[machine.id].home
    assert machine.reply["State"]["Name"] == "pending"
    assert "PublicIpAddress" not in machine.reply
    for reply in machine.reply, machine.describe(), ec2.describe_network_interfaces():
        assert not re.search(r"'(?!127)\d+\.\d+\.\d+\.\d+'|internal|amazonaws", str(reply))
    assert not Path("/etc/ssh/sshd_config.d/rig-test.conf").exists()
    assert not Path("/var/lib/cloud/scripts/per-boot/rig-test").exists()

    first_address = machine.address
    with machine.log_in() as client:
        assert host_key(client) == machine.host_key
        query = "nvidia-smi --query-gpu=name,driver_version,compute_cap --format=csv,noheader"
        assert run(client, query).splitlines() == ["Tesla T4, 595.58.03, 7.5"] * 4
        run(client, "(trap 'touch saved; exit' TERM; sleep 600 & touch set; wait) &> /dev/null &")
    wait_for((home / "set").exists)
    ec2.stop_instances(InstanceIds=ids)
    assert (home / "saved").exists()
    assert machine.address is None
    assert not processes_in(home)

    ec2.start_instances(InstanceIds=ids)
    assert machine.address != first_address
    wait_for(lambda: (home / "boots").read_text().split() == ["first", "boot", "boot"])
    with machine.log_in() as client:
        assert host_key(client) == machine.host_key
        client.exec_command("sleep 987")
        wait_for(lambda: machine.describe()["State"]["Name"] == "stopped", "the watchdog")
    assert machine.describe()["StateReason"]["Code"] == "Client.InstanceInitiatedShutdown"

    assert error_of(ec2.delete_security_group, GroupId=machine.group) == "DependencyViolation"
    assert sorted(line.split()[0] for line in rig.leaked()) == ["bucket", "instance", "volume"]
    ec2.terminate_instances(InstanceIds=ids)
    ec2.terminate_instances(InstanceIds=ids)
    assert not home.exists()
    assert error_of(ec2.start_instances, InstanceIds=ids) == "IncorrectInstanceState"
    ec2.delete_security_group(GroupId=machine.group)
    assert rig.leftovers() == ["bucket work", "role machine", "instance profile machine"]


def test_instance_has_its_role_and_no_more(rig):
    machine = Machine(rig, InstanceInitiatedShutdownBehavior="terminate")
    machine.s3.create_bucket(Bucket="other")
    script = "for b in 'work', 'other': boto3.client('s3').put_object(Bucket=b, Key='k')"
    with machine.log_in() as client:
        assert "AccessDenied" in run(client, f'{sys.executable} -c "import boto3\n{script}"')
        page = '"${AWS_EC2_METADATA_SERVICE_ENDPOINT:?}/latest/meta-data/instance-id"'
        assert run(client, f"curl -sw '%{{http_code}}' {page}") == "401"
        assert run(client, "command -v nvidia-smi") == ""
        assert "authentication required" in run(client, "shutdown -h now")
        run(client, "sudo -n shutdown -h now")
    calls = [(c.params["Bucket"], c.error) for c in rig.calls if c.caller == machine.id]
    assert calls == [("work", None), ("other", "AccessDenied")]
    wait_for(lambda: machine.describe()["State"]["Name"] == "terminated")


def test_way_in_needs_a_route_and_a_rule(rig):
    ec2 = rig.client("ec2")
    rig.delete_default_vpc("us-east-1")
    assert ec2.describe_vpcs()["Vpcs"] == ec2.describe_subnets()["Subnets"] == []
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24", AvailabilityZone="us-east-1a")
    machine = Machine(rig, subnet["Subnet"])
    assert not accepts(machine.address, machine.port)

    gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
    table = ec2.describe_route_tables()["RouteTables"][0]["RouteTableId"]
    ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway)
    with machine.log_in() as client:
        rig.client_address = "203.0.113.7"
        assert not accepts(machine.address, machine.port)
        assert run(client, "echo still here") == "still here"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(rig.env["CLOUDTRAIN_CHECKIP_URL"]) as reply:
        assert reply.read() == b"203.0.113.7\n"
    machine.admit("203.0.113.7")
    assert accepts(machine.address, machine.port)


def test_images_are_found_by_parameter_and_by_name(rig):
    ssm, ec2 = rig.client("ssm", "eu-west-1"), rig.client("ec2", "eu-west-1")
    for image, pattern, size in [
        (IMAGES[0], "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) *", 75),
        (IMAGES[1], "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*", 8),
    ]:
        filters = [{"Name": "name", "Values": [pattern]}]
        [found] = ec2.describe_images(Owners=[image.owner], Filters=filters)["Images"]
        assert found["ImageId"] == ssm.get_parameter(Name=image.parameter)["Parameter"]["Value"]
        assert found["RootDeviceName"] == "/dev/sda1"
        assert found["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] == size


def test_refuses_what_aws_refuses(rig):
    ec2 = rig.client("ec2")
    small = [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 7}}]
    zone = {"AvailabilityZone": "us-east-1e"}
    for changes, code in [
        ({"ImageId": IMAGES[1].id("eu-west-1")}, "InvalidAMIID.NotFound"),
        ({"ImageId": UBUNTU_ARM}, "InvalidParameterValue"),
        ({"InstanceType": "p2.xlarge"}, "InvalidParameterValue"),
        ({"InstanceType": "g4dn.xlarge", "Placement": zone}, "Unsupported"),
        ({"BlockDeviceMappings": small}, "InvalidBlockDeviceMapping"),
        ({"UserData": "x" * 16385}, "InvalidParameterValue"),
        ({"IamInstanceProfile": {"Name": "missing"}}, "InvalidParameterValue"),
        ({"DryRun": True}, "DryRunOperation"),
    ]:
        assert error_of(launch, ec2=ec2, **changes) == code, changes
    group = {"GroupName": "g", "Description": "café"}
    assert error_of(ec2.create_security_group, **group) == "InvalidParameterValue"
    stranger = rig.client("sts", env={"AWS_ACCESS_KEY_ID": "AKIAUNKNOWN"})
    assert error_of(stranger.get_caller_identity) == "InvalidClientTokenId"
    assert rig.leftovers() == []


def test_client_token_launches_once(rig):
    ec2 = rig.client("ec2")
    ids = {launch(ec2, ClientToken="once")["InstanceId"] for _ in range(2)}
    assert ids == set(rig.instances)
    assert len(ids) == 1
    changed = {"ClientToken": "once", "InstanceType": "t3.small"}
    assert error_of(launch, ec2=ec2, **changed) == "IdempotentParameterMismatch"
    for token, count in ("once", 1), ("never", 0):
        found = ec2.describe_instances(Filters=[{"Name": "client-token", "Values": [token]}])
        assert len(found["Reservations"]) == count


def test_bucket_claims_a_key_once(rig, tmp_path):
    s3 = rig.client("s3", "eu-west-1")
    s3.create_bucket(Bucket="work", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    claim = {"Bucket": "work", "Key": "a b/ü", "Body": b"1", "IfNoneMatch": "*"}
    s3.put_object(**claim)
    assert error_of(s3.put_object, **claim) == "PreconditionFailed"
    assert s3.head_object(Bucket="work", Key="a b/ü")["ContentLength"] == 1
    (tmp_path / "big").write_bytes(data := os.urandom(20 << 20))
    s3.upload_file(tmp_path / "big", "work", "big")
    assert s3.get_object(Bucket="work", Key="big")["Body"].read() == data
    s3.delete_objects(Bucket="work", Delete={"Objects": [{"Key": "big"}, {"Key": "a b/ü"}]})
    s3.delete_bucket(Bucket="work")
    assert rig.leaked() == []


def test_injected_faults(rig):
    ec2, subnet = rig.client("ec2"), {}
    for found in ec2.describe_subnets()["Subnets"]:
        subnet[found["AvailabilityZone"][-1]] = found["SubnetId"]
    full = "InsufficientInstanceCapacity"
    rig.fail("RunInstances", full, when=lambda params: params["Zone"] == "us-east-1a")
    rig.fail("RunInstances", "VcpuLimitExceeded", times=1)
    assert error_of(launch, ec2=ec2, SubnetId=subnet["a"]) == full
    assert error_of(launch, ec2=ec2, SubnetId=subnet["b"]) == "VcpuLimitExceeded"
    launch(ec2, SubnetId=subnet["b"])
    rig.clear_faults()
    launch(ec2, SubnetId=subnet["a"])
    errors = [call.error for call in rig.calls if call.action == "RunInstances"]
    assert errors == [full, "VcpuLimitExceeded", None, None]


def test_user_is_held_to_a_policy(rig):
    at_launch = {"StringEquals": {"ec2:CreateAction": "RunInstances"}}
    env = rig.enforce_policy(
        policy(
            allow(["ec2:RunInstances", "ec2:Describe*"]),
            allow("ec2:CreateTags", Condition=at_launch),
            allow("ec2:TerminateInstances", Condition={"Null": {"aws:ResourceTag/ours": "false"}}),
            allow("s3:*", "arn:aws:s3:::ours-*"),
            allow("iam:*InstanceProfile", "arn:aws:iam::*:instance-profile/ours-*"),
            allow("iam:*Role", "arn:aws:iam::*:role/ours-*"),
            {**allow("iam:PassRole"), "Effect": "Deny"},
        )
    )
    ec2, s3, iam, sts = (rig.client(name, env=env) for name in ("ec2", "s3", "iam", "sts"))
    assert sts.get_caller_identity()["Account"] == rig.account
    tags = [{"Key": "ours", "Value": "1"}]
    ours = launch(ec2, TagSpecifications=[{"ResourceType": "instance", "Tags": tags}])["InstanceId"]
    other = launch(ec2)["InstanceId"]
    assert error_of(ec2.create_tags, Resources=[other], Tags=tags) == "UnauthorizedOperation"
    assert error_of(ec2.terminate_instances, InstanceIds=[other]) == "UnauthorizedOperation"
    ec2.terminate_instances(InstanceIds=[ours])

    s3.create_bucket(Bucket="ours-1")
    assert error_of(s3.create_bucket, Bucket="theirs") == "AccessDenied"
    role, profile = {"RoleName": "ours-1"}, {"InstanceProfileName": "ours-1"}
    iam.create_role(**role, AssumeRolePolicyDocument="{}", Tags=tags)
    iam.create_instance_profile(**profile, Tags=tags)
    assert error_of(iam.add_role_to_instance_profile, **role, **profile) == "AccessDenied"
    iam.delete_role(**role)


def test_each_rig_starts_empty(tmp_path):
    for name in "ab":
        with Rig(tmp_path / name) as rig:
            assert rig.leftovers() == []
            rig.client("s3").create_bucket(Bucket="same")
            assert rig.client("ec2").describe_instances()["Reservations"] == []
            launch(rig.client("ec2"))
        assert not any(instance.running for instance in rig.instances.values())


def start_command(script):
    launching = (
        "import boto3, signal, sys\n"
        f"boto3.client('ec2').run_instances(ImageId='{UBUNTU}', InstanceType='t3.micro',"
        " MinCount=1, MaxCount=1)\n"
    )
    return subprocess.Popen(
        [sys.executable, "-m", "tests.rig", "--", sys.executable, "-uc", launching + script],
        cwd=ROOT,
        env={**os.environ, "AWS_PROFILE": "somebody"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )


def test_command_reports_leaks_and_passes_on_the_exit_code():
    with start_command("sys.exit(3)") as command:
        assert command.stdout.read().splitlines()[-1] == "leaked: 2"
    assert command.returncode == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_command_cleans_up_after_a_signal(number):
    with start_command("print('ready'); signal.pause()") as command:
        assert command.stdout.readline() == "ready\n"
        family = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(number)
        assert command.stdout.read() == "leaked: 2\n"
    assert command.returncode == 128 + number
    assert not any(process.is_running() for process in family)
