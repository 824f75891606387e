"""One job on several machines."""

import json
import shutil
from pathlib import Path

import pytest

from cloudtrain import checkpoints
from tests.client import SAMPLES, work_folder
from tests.on_aws import calls, living, on, wait_for_backup, wait_until_off
from tests.rig.sandbox import STANDINS
from tests.rig.waiting import wait_for

ROOT = Path(__file__).parent.parent


def with_ranks(client):
    client.with_trainer(resume_args="--resume {checkpoint}")
    shutil.copy(ROOT / "tests/node_trainer.py", client.folder / "trainer.py")
    return client


def parts(folder):
    return sorted(path.stem.removeprefix("step-") for path in folder.glob("step-*.keras"))


def saved_step(client):
    return client.json("status")["run"]["saved_step"]


@pytest.fixture
def hosts(new_host):
    return [new_host(), new_host()]


@pytest.fixture
def pair(client, hosts):
    return with_ranks(client).use_all(hosts)


@pytest.fixture
def two_on_aws(client, rig):
    client.env.update(rig.env)
    return on(with_ranks(client), nodes=2)


def test_two_hosts_train_fail_together_resume_and_come_home(pair, hosts):
    pair("up")
    done = pair("train", "--", "--hold", "--fail", "1", code=1)
    assert "[node 0] starting at step 0" in done.out
    assert "[node 1] starting at step 0" in done.out
    cause = f"Node 1 ({hosts[1].address}) failed first, with exit code 1: MemoryError: out of"
    assert cause in done.err
    assert cause in (shown := pair("status").out)
    assert "Only the first of them was asked" in shown

    # The first node saved once more as it was stopped. The other did not.
    assert parts(work_folder(hosts[0]) / "outputs")[-1] == "3-rank0"
    done = pair("train", "--resume", "--", "--steps", "5", "--keep", "2")
    assert done.out.count("starting at step 2") == 2
    assert pair.json("status")["run"]["step"] == 5

    assert pair("ssh", "--node", "1", "--", "echo late > stray.txt; cat outputs/who.txt").out == (
        "rank 1"
    )
    pair("down")
    assert parts(pair.outputs)[-4:] == ["4-rank0", "4-rank1", "5-rank0", "5-rank1"]
    assert "3-rank1" not in parts(pair.outputs)
    assert (pair.outputs / "who.txt").read_text() == "rank 0"
    own = pair.outputs / "_cloudtrain/nodes/1"
    assert (own / "who.txt").read_text() == "rank 1"
    assert (own / "elsewhere/stray.txt").is_file()
    assert not any(path for host in hosts for path in host.home.glob("cloudtrain/projects/*"))


@pytest.mark.slow
def test_every_node_is_told_the_same_cluster(client, new_host):
    hosts = [new_host() for _ in range(3)]
    client.write("show.py", "import json, os; print(json.dumps(dict(os.environ)))")
    client.configure(run="python show.py", env={"NCCL_SOCKET_IFNAME": "ib0"}).use_all(hosts)
    lines = [line for line in client("run").out.splitlines() if line.startswith("[node")]
    seen = [json.loads(line.partition("] ")[2]) for line in sorted(lines)]
    assert [each["PET_NODE_RANK"] for each in seen] == ["0", "1", "2"]
    for name, value in {"PET_NNODES": "3", "PET_NPROC_PER_NODE": "1"}.items():
        assert {each[name] for each in seen} == {value}
    assert len({(each["PET_MASTER_ADDR"], each["PET_MASTER_PORT"]) for each in seen}) == 1
    assert {(e["GLOO_SOCKET_IFNAME"], e["NCCL_SOCKET_IFNAME"]) for e in seen} == {("lo", "ib0")}
    configs = [json.loads(each["TF_CONFIG"]) for each in seen]
    assert [each["task"]["index"] for each in configs] == [0, 1, 2]
    assert len({tuple(each["cluster"]["worker"]) for each in configs}) == 1
    assert len(set(configs[0]["cluster"]["worker"])) == 3


@pytest.mark.slow
def test_a_checkpoint_that_lacks_a_lost_nodes_part_is_not_resumed_from(pair, hosts):
    pair("run", "--", "--steps", "1")
    pair("up")
    pair("train", "--resume", "--detach", "--", "--steps", "2", "--hold", "--stall", "1")
    pair.wait_for_log("[node 1] stalling")
    pair.wait_for_log("[node 0] holding")
    assert saved_step(pair) == 1
    hosts[1].stop()
    run = pair.wait_for_end()
    assert (run["state"], run["saved_step"]) == ("failed", 1)
    assert run["cause"] == f"Node 1 ({hosts[1].address}) was lost, so all were stopped."

    assert "The results are not all home" in pair("down", code=1).err
    assert parts(pair.outputs) == ["1-rank0", "1-rank1"]
    hosts[1].start()
    done = pair("train", "--resume", "--", "--steps", "3")
    assert done.out.count("starting at step 1") == 2
    pair("down")
    assert parts(pair.outputs)[-2:] == ["3-rank0", "3-rank1"]


@pytest.mark.slow
def test_the_others_end_when_the_first_node_is_lost(pair, hosts):
    pair("up")
    pair("train", "--detach", "--", "--hold")
    wait_for(lambda: saved_step(pair) == 2, "both parts")
    hosts[0].stop()
    wait_for(lambda: "3-rank1" in parts(work_folder(hosts[1]) / "outputs"), "its last save")
    hosts[0].start()
    assert pair.json("status")["run"]["state"] == "interrupted"
    assert pair("train", "--resume", "--", "--steps", "4").out.count("starting at step 2") == 2
    pair("down")
    assert list(pair.outputs.glob("_cloudtrain/nodes/1/set-aside/*/step-3-rank1.keras"))


SAVES = """
exec 9> outputs/open-$NODE_RANK.txt
save() { mkdir -p outputs/step-$1; cp weights.bin outputs/step-$1/rank$NODE_RANK.keras; }
wait_for() { until [ -e $1 ]; do sleep 0.1; done; }
"""


def saving(client, script):
    client.write("job.sh", SAVES + script)
    return client.configure(run="bash job.sh", resume_args=None)


@pytest.mark.slow
def test_a_deleted_checkpoint_comes_back_if_its_successor_never_arrives(pair, hosts):
    script = "save 1; wait_for go; [ $NODE_RANK = 0 ] && save 2; rm -r outputs/step-1; echo rotated"
    saving(pair, f"{script}; wait_for never")("up")
    pair("train", "--detach")
    wait_for(lambda: list(work_folder(hosts[0]).glob(".cloudtrain/spare/1")), "the spare")
    assert saved_step(pair) == 1
    for host in hosts:
        (work_folder(host) / "go").touch()
    pair.wait_for_log("[node 0] rotated")
    hosts[1].stop()
    assert pair.wait_for_end()["saved_step"] == 1
    hosts[1].start()
    listed = saving(pair, "ls outputs/step-*")("train", "--resume").out
    assert listed.count("rank0.keras") == listed.count("rank1.keras") == 2


@pytest.mark.slow
def test_what_rank_0_deletes_goes_on_the_others_too(pair, hosts):
    prune = "wait_for outputs/step-1/rank1.keras; rm -r outputs/step-1"
    saving(pair, f"save 1; save 2; [ $NODE_RANK = 0 ] && {{ {prune}; }}; wait_for never")("up")
    pair("train", "--detach")
    there = work_folder(hosts[1]) / "outputs"
    wait_for(lambda: [p.name for p in there.glob("step-*")] == ["step-2"], "the deletion")
    assert saved_step(pair) == 2


@pytest.mark.slow
def test_a_node_that_was_only_cut_off_is_not_blamed(pair, hosts):
    script = """
        [ $NODE_RANK = 1 ] && echo "ValueError: bad label" && touch outputs/said && wait_for never
        wait_for outputs/said; echo "RuntimeError: Connection closed by peer"; exit 1
    """
    run = saving(pair, script).json("run", code=1)
    assert run["cause"] == f"Node 1 ({hosts[1].address}) failed first: ValueError: bad label"


@pytest.mark.slow
def test_down_gets_what_survives_the_first_node_and_takes_a_mended_stop_command(pair, hosts):
    pair.use_all(hosts, stop_command="false")("up")
    pair("train")
    hosts[0].stop()
    pair("down", code=1)
    assert parts(pair.outputs / "_cloudtrain/nodes/1") == ["1-rank1", "2-rank1"]
    hosts[0].start()
    assert "`stop_command` failed" in pair("down", code=1).err
    pair.use_all(hosts, stop_command="touch ~/stopped")("down")
    assert all((host.home / "stopped").exists() for host in hosts)


@pytest.mark.slow
def test_stop_lets_every_node_save_and_fresh_clears_them_all(pair, hosts):
    pair("up")
    pair("train", "--detach", "--", "--hold")
    pair.wait_for_log("[node 1] holding")
    pair.wait_for_log("[node 0] holding")
    run = pair.json("stop")
    assert (run["state"], run["saved_step"], run["cause"]) == ("stopped", 3, None)
    pair("fetch")
    assert parts(pair.outputs) == ["3-rank0", "3-rank1"]
    pair("train", "--fresh", "--", "--steps", "1")
    assert parts(work_folder(hosts[1]) / "outputs") == ["1-rank1"]
    assert parts(work_folder(hosts[0]) / "outputs") == ["1-rank0", "1-rank1"]


@pytest.mark.slow
def test_a_folder_is_left_for_the_first_nodes_trainer_to_rename(client, hosts):
    script = """
        cd outputs; mkdir step-1.tmp; echo $NODE_RANK > step-1.tmp/part$NODE_RANK.bin
        if [ $NODE_RANK = 0 ]; then until [ -e seen ]; do sleep 0.1; done; fi
        mv -T step-1.tmp step-1 && touch seen
    """
    client.configure(run=script).use_all(hosts)("run")
    assert {path.name for path in client.outputs.glob("step-1/*")} == {"part0.bin", "part1.bin"}


@pytest.mark.slow
def test_a_budget_counts_all_hosts_and_stops_them_all(client, new_host):
    hosts = [new_host(lambda box: box.add_standin("sudo", STANDINS / "sudo")) for _ in range(2)]
    with_ranks(client).use_all(hosts, price="1800", stop_command="sudo shutdown -h now")
    client.configure(limits={"budget": "1000"})("up")
    client("train", "--detach", "--", "--hold")
    spend = client.json("status")["spend"]
    assert spend["price_per_hour"] == 3600
    client("up", "--budget", spend["spent"] + 25)
    wait_for(lambda: not any(host.running for host in hosts), "both to stop", 200)
    for host in hosts:
        host.start()
    run = client.json("status")["run"]
    assert (run["state"], run["limit"], run["saved_step"]) == ("stopped", "budget", 3)


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ("step-1-rank0 step-1-rank1 step-2-rank0", "step-1-rank1"),
        ("rank0/step-1 rank1/step-1 rank1/step-2", "rank1/step-1"),
        ("step-1/rank0 step-1/rank1 step-2/rank0 step-2/rank1!", "step-1/rank1"),
        ("step-1-rank0 step-1-rank1 step-2-rank0 step-3-rank0", "step-3-rank0"),
        ("step-1-rank0 step-1-rank1 step-2-rank1 step-3-rank0", "step-1-rank1"),
        ("step-1-rank0 step-1-rank1 last-rank0 last-rank1+", "step-1-rank1"),
        ("rank8/step-1 rank16/step-1 rank8/step-2", "rank8/step-2"),
    ],
)
def test_a_save_needs_the_ranks_of_the_one_before(tmp_path, names, chosen):
    whole, trained = ((SAMPLES / f"{n}.keras").read_bytes() for n in ("untrained", "trained"))
    for name in names.split():
        (file := tmp_path / f"{name.rstrip('!+')}.keras").parent.mkdir(exist_ok=True)
        file.write_bytes({"!": whole[:500], "+": trained}.get(name[-1], whole))
    assert checkpoints.newest(checkpoints.survey(tmp_path)).path == f"{chosen}.keras"


@pytest.mark.parametrize(
    ("machine", "advice"),
    [
        ({"provider": "aws", "nodes": 2, "spot": True}, "takes spot machines back one by one"),
        ({"provider": "aws", "nodes": 0}, "1 to 64"),
        ({"provider": "aws", "nodes": "two"}, "a whole number"),
        ({"provider": "ssh", "host": ["a@b", "ssh a@b"]}, "a@b is listed twice"),
        ({"provider": "ssh", "host": "a@b, a@c"}, "put each on a line"),
        ({"provider": "ssh", "host": "a@b", "nodes": 2}, "list that many"),
        ({"provider": "local", "nodes": 2}, "need `provider: aws` or `ssh`"),
    ],
)
def test_mistakes_are_named(client, machine, advice):
    assert advice in client.configure(run="true", machine=machine)("up", code=2).err


def test_a_launch_that_gets_only_some_nodes_leaves_none(two_on_aws, rig):
    def lose_one(call):
        if call.action == "RunInstances" and not call.error:
            rig.client("ec2").terminate_instances(InstanceIds=[living(rig)[-1].id])

    small = on(two_on_aws, nodes=2, gpu="none", instance_type="t3.large")
    assert "won't cluster t3.large" in small("up", "--yes", code=2).err
    rig.after_call = lose_one
    rig.fail("RunInstances", "InsufficientInstanceCapacity", when=lambda p: p["Zone"][-1] != "a")
    on(two_on_aws, nodes=2, instance_type="g4dn.xlarge")
    assert "room for only some of the 2 nodes" in two_on_aws("up", "--yes", code=1).err
    assert len(rig.instances) == 2
    assert rig.leftovers() == []


@pytest.mark.slow
def test_a_whole_run_on_aws_with_the_documented_policy(two_on_aws, rig):
    two_on_aws.env.update(rig.enforce_policy((ROOT / "docs/iam-policy.json").read_text()))
    rig.set_price("g4dn.xlarge", 0.5)
    assert "2 x g4dn.xlarge" in (said := two_on_aws("up", "--yes").err)
    assert "together at $1.00 an hour" in said
    assert len({each.record.availability_zone for each in living(rig)}) == 1
    (launch,) = calls(rig, "RunInstances")
    assert launch.params["Placement.GroupName"].startswith("cloudtrain-")
    (group,) = [
        each
        for each in rig.client("ec2").describe_security_groups()["SecurityGroups"]
        if each["GroupName"] != "default"
    ]
    pairs = [pair for rule in group["IpPermissions"] for pair in rule["UserIdGroupPairs"]]
    assert [each["GroupId"] for each in pairs] == [group["GroupId"]]

    assert "[node 1] step 2" in two_on_aws("run", "--yes").out
    assert parts(two_on_aws.outputs) == ["1-rank0", "1-rank1", "2-rank0", "2-rank1"]
    assert rig.leftovers() == []


@pytest.mark.slow
def test_idle_nodes_stop_start_together_and_come_home_from_the_bucket(two_on_aws, rig):
    two_on_aws.configure(limits={"idle": "5s"})("run", "--yes", "--detach")
    wait_for_backup(rig, lambda run: run.state == "succeeded")
    wait_until_off(rig)
    two_on_aws("run", "--yes", "--detach", "--", "--steps", "3")
    wait_for_backup(rig, lambda run: run.state == "succeeded" and run.step == 3)
    wait_until_off(rig)
    assert len(calls(rig, "StartInstances")) == 1
    two_on_aws("down")
    assert len(calls(rig, "StartInstances")) == 1
    assert parts(two_on_aws.outputs)[-2:] == ["3-rank0", "3-rank1"]
    assert rig.leftovers() == []
