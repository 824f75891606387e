"""Budget, time and idle: on AWS, on an SSH host and on this computer."""

import socket
import subprocess
import time

import psutil
import pytest

from tests import tools
from tests.client import Client
from tests.on_aws import calls, instance, on, wait_until_off
from tests.rig.sandbox import STANDINS
from tests.rig.waiting import wait_for

PER_SECOND = 3600  # as an hourly price


def kill_guard(sandbox):
    (guard,) = (p for p in psutil.Process(sandbox.pid).children(True) if "guard" in words(p))
    guard.kill()


def words(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def holding(client):
    client("train", "--resume", "--detach", "--", "--hold")
    client.wait_for_log("holding")
    return client


@pytest.fixture
def stoppable(client, host):
    """Its stop command leaves a mark, and the host on."""
    client.stopped = host.home / "stopped"
    return client.with_trainer().use(host, price="3600", stop_command="touch ~/stopped")


def test_a_budget_saves_backs_up_and_stops_and_only_a_higher_one_goes_on(on_aws, rig):
    rig.set_price("g4dn.xlarge", PER_SECOND)
    on(on_aws, instance_type="g4dn.xlarge").configure(limits={"budget": "$5000"})
    asked = on_aws("up", code=2).err
    assert "$3,600.00 an hour" in asked and "at most $5,000.00" in asked
    assert "time 72 h, idle 15 min" in asked
    on_aws("up", "--yes")
    holding(on_aws).remote("echo by hand > outputs/note")
    budget = on_aws.json("status")["spend"]["spent"] + 12
    assert on_aws.json("up", "--budget", budget)["spend"]["next_limit"] == "budget"
    wait_until_off(rig)

    status, words = on_aws.json("status"), on_aws("status").out
    assert status["machine"]["state"] == "stopped" and status["spend"]["ended_by"] == "budget"
    assert (status["run"]["limit"], status["run"]["saved_step"]) == ("budget", 4)
    assert "reached its budget limit" in words and "disk and bucket bill" in words
    assert status["spend"]["spent"] == pytest.approx(rig.billed(), abs=10)
    assert "--budget" in on_aws("up", "--yes", code=2).err
    done = on_aws.json("down")
    assert done["spent"] == status["spend"]["spent"]
    assert done["download_cost"] == pytest.approx(0.09 * done["size"] / 2**30)
    assert on_aws.steps()[-1] == 4 and (on_aws.outputs / "note").exists()
    assert not calls(rig, "StartInstances") and rig.leftovers() == []


def test_with_the_agent_dead_the_backstop_ends_the_bill_and_up_brings_it_back(on_aws, rig):
    on_aws("up", "--yes")
    holding(on_aws)("up", "--time", "10s")
    kill_guard(instance(rig))
    wait_until_off(rig)
    status = on_aws.json("status")
    assert (status["spend"]["ended_by"], status["run"]["saved_step"]) == ("time", 4)
    assert status["spend"]["spent"] == pytest.approx(rig.billed(), abs=0.526 * 10 / 3600)

    rig.fail("StartInstances", "InsufficientInstanceCapacity")
    assert "Its disk is kept" in on_aws("up", "--yes", "--time", "1h", code=1).err
    on_aws("fetch")
    assert on_aws.steps() == [4] and len(rig.instances) == 1
    rig.clear_faults()
    spend = on_aws.json("up", "--yes")["spend"]
    assert spend["spent"] > status["spend"]["spent"] and spend["seconds_left"] > 3000
    assert "starting at step 4" in on_aws("train", "--resume").out


def test_idle_waits_for_set_up_and_the_job_but_not_for_status(on_aws, rig):
    on_aws.configure(limits={"idle": "5s"}, setup="sleep 7", run="sleep 7; python trainer.py")
    assert "after 5 s of idleness" in on_aws("run", "--yes", "--detach").err
    wait_for(lambda: on_aws.json("status")["machine"]["state"] == "stopped", "the stop", 120)
    status = on_aws.json("status")
    assert (status["run"]["state"], status["spend"]["ended_by"]) == ("succeeded", "idle")
    assert "cloudtrain up" in on_aws("train", "--resume", code=1).err


@pytest.mark.slow
def test_a_machine_whose_client_died_before_the_agent_came_stops_itself(on_aws, rig):
    process = on_aws.configure(limits={"idle": "5s"}).start("up", "--yes")
    rig.after_call = lambda call: call.action == "RunInstances" and process.kill()
    wait_for(lambda: rig.instances, "the launch", 120)
    wait_until_off(rig)
    spend = on_aws.json("status")["spend"]
    assert spend["ended_by"] == "idle"
    on_aws("down")
    assert rig.leftovers() == []


def test_status_warns_when_backups_fail(on_aws, rig):
    job = "python trainer.py; until [ -e ~/go ]; do sleep 0.1; done"
    job += "; cp weights.bin outputs/step-9.keras"
    on_aws.configure(run=f"{job}; sleep 600")("run", "--yes", "--detach")
    wait_for(lambda: "bucket" in on_aws("checkpoints").out, "a backup", 120)
    rig.fail("PutObject", "AccessDenied", when=lambda p: p["Key"].startswith("snapshots/"))
    (instance(rig).home / "go").touch()
    (warning,) = wait_for(lambda: on_aws.json("status")["warnings"], "a warning", 120)
    assert "Backups are failing" in warning and " s old" in warning
    assert on_aws.json("status")["run"]["state"] == "running"


def test_a_host_is_stopped_at_its_budget_after_the_job_has_saved(client, new_host):
    host = new_host(lambda sandbox: sandbox.add_standin("sudo", STANDINS / "sudo"))
    client.with_trainer().use(host, price="¥3600/h", stop_command="sudo shutdown -h now")
    assert "at most ¥900.00" in client.configure(limits={"budget": 900})("up").err
    budget = holding(client).json("status")["spend"]["spent"] + 5
    client("up", "--budget", budget)
    wait_for(lambda: not host.running, "the host to stop", 120)
    assert host.power_calls == ["shutdown -h now"]
    assert "reached its budget limit" in client("status").out

    host.start()
    assert client.json("status")["run"]["saved_step"] == 4
    assert "--budget" in client("train", "--resume", code=2).err
    assert "USD" in client("up", "--budget", "$50", code=2).err
    client("up", "--budget", "1000")
    assert "starting at step 4" in client("train", "--resume").out
    assert "cost about ¥" in client("down").err
    wait_for(lambda: not host.running, "the host to stop again")


def test_an_attached_run_fetches_before_a_limit_stops_its_host(stoppable):
    stoppable.configure(limits={"time": "1h"}, run="python trainer.py --hold")
    process = stoppable.start("run")
    wait_for(lambda: "holding" in process.log.read_text(), "the job", 120)
    stoppable("up", "--time", "5s")
    assert process.wait(120) == 143
    assert "at its time limit" in process.log.read_text()
    assert stoppable.steps() == [1, 2, 3, 4] and stoppable.stopped.exists()


def test_a_login_or_a_tunnel_keeps_a_host_from_idling(stoppable, host):
    stoppable.configure(limits={"idle": "5s"})("up")
    options = "-N -F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
    address = ["-i", host.key, "-p", str(host.port), f"{host.user}@127.0.0.1"]
    with subprocess.Popen([tools.program("ssh"), *options.split(), *address]) as tunnel:
        stoppable("train")
        time.sleep(9)  # nothing is to happen, so there is no condition to wait for
        stopped_early = stoppable.stopped.exists()
        tunnel.terminate()
    assert not stopped_early
    # Somebody who knocks and never logs in is no user.
    with socket.create_connection(("127.0.0.1", host.port)):
        wait_for(stoppable.stopped.exists, "the stop command", 60)
    assert stoppable.json("status")["spend"]["ended_by"] == "idle"


def test_the_stop_command_waits_for_another_project(stoppable, host, env, tmp_path):
    other = Client(tmp_path / "other", env).with_trainer().use(host)
    other("up")
    holding(other)
    assert "Another project works" in stoppable("run").err
    stoppable("up")
    holding(stoppable)("up", "--time", "5s")
    assert stoppable.wait_for_end()["limit"] == "time"
    assert other.json("status")["run"]["state"] == "running" and not stoppable.stopped.exists()
    other("stop")
    wait_for(stoppable.stopped.exists, "the stop command", 60)


def test_a_hosts_backstop_needs_no_agent(stoppable, host):
    stoppable("up")
    holding(stoppable)("up", "--time", "8s")
    kill_guard(host.sandbox)
    assert "not running" in stoppable("status").out or stoppable.stopped.exists()
    wait_for(stoppable.stopped.exists, "the stop command", 120)
    status = stoppable.json("status")
    assert (status["spend"]["ended_by"], status["run"]["saved_step"]) == ("time", 4)


def test_a_stop_command_that_cannot_work_is_refused_and_one_that_fails_is_an_error(on_ssh, host):
    causes = {
        "shutdwn now": "no program `shutdwn`",
        "shutdown -h now": "only root",
        "sudo poweroff": "sudo won't",
        "halt; fi": "syntax error",
    }
    for command, cause in causes.items():
        assert cause in on_ssh.use(host, stop_command=command)("up", code=2).err
    assert "still bills" in on_ssh.use(host, stop_command="false")("run", code=1).err
    assert on_ssh.steps() == [1, 2, 3] and host.power_calls == []
    on_ssh.use(host, stop_command="touch ~/off")("down")
    assert (host.home / "off").exists()


def test_on_this_computer_a_limit_stops_only_the_job(on_local):
    on_local.configure(limits={"time": "5s", "idle": "5s"})("up")
    for last in (4, 5):
        run = on_local.json("train", "--resume", "--", "--hold", code=143)
        assert (run["state"], run["limit"], run["saved_step"]) == ("stopped", "time", last)
    home = on_local.env["CLOUDTRAIN_HOME"]
    wait_for(lambda: not any(home in " ".join(words(p)) for p in psutil.process_iter()))
    assert "--time: expected a time" in on_local("up", "--time", "soon", code=2).err
    assert "price" in on_local("up", "--budget", "5", code=2).err
