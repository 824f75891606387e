"""What holds on every provider."""

import signal

import pytest

from tests.client import wait_for_output


@pytest.fixture(params=["local", "ssh", "aws"])
def project(request):
    client = request.getfixturevalue(f"on_{request.param}")
    yield client
    if request.param == "aws":
        client("down", "--yes")
        assert request.getfixturevalue("rig").leftovers() == []


def test_stop_give_back_and_resume_on_a_new_machine(project):
    assert project.json("status") == {
        "machine": {"state": "none", "provider": None, "name": None, "detail": None},
        "run": None,
        "spend": None,
        "warnings": [],
        "progress": None,
    }
    assert project.json("up", "--yes")["changed"]
    assert "nothing changed" in project("up").err

    project("train", "--detach", "--", "--hold")
    project.wait_for_log("holding")
    status = project.json("status")
    assert status["machine"]["state"] == "ready"
    assert (status["run"]["state"], status["run"]["step"]) == ("running", 3)

    stopped = project.json("stop")
    assert (stopped["state"], stopped["exit_code"], stopped["step"]) == ("stopped", 143, 4)
    project("fetch")
    listed = project.json("checkpoints")[0]
    assert (listed["path"], listed["step"], listed["state"]) == ("step-4.keras", 4, "complete")
    assert listed["copies"][0] == "local" and project.steps()[-1] == 4
    project("down")
    assert project.steps() == [1, 2, 3, 4]
    assert project.json("status")["machine"]["state"] == "none"
    assert project("logs", "--tail", "1").out == "saved step 4\n"

    project("up", "--yes")
    assert "--resume" in project("train", code=2).err
    resumed = project("train", "--resume", "--", "--steps", "6", "--exit", "7", code=7)
    assert resumed.out.startswith("starting at step 4\n")
    run = project.json("status")["run"]
    assert (run["state"], run["exit_code"], run["step"]) == ("failed", 7, 6)
    project("down")
    assert (project.outputs / "history.txt").read_text().split() == list("123456")
    assert not (project.outputs / "_cloudtrain/set-aside").exists()


def test_the_job_outlives_the_client_and_its_log_can_be_picked_up_anywhere(project):
    project("up", "--yes")
    attached = project.start("train", "--", "--hold")
    wait_for_output(attached, "holding")
    attached.send_signal(signal.SIGINT)
    assert attached.wait(60) == 130
    assert "cloudtrain stop" in attached.log.read_text()

    follower = project.start("logs", "--follow")
    wait_for_output(follower, "holding")
    follower.kill()
    follower.wait()
    assert "running already" in project("train", "--resume", code=1).err
    assert "--yes" in project("down", code=2).err
    first = project.json("logs")
    assert first["run"]["state"] == "running"

    follower = project.start("logs", "--follow", "--offset", first["offset"])
    project("stop")
    assert follower.wait(60) == 0
    assert follower.log.read_text() == "saved step 4\n"
    assert project("logs").out == first["text"] + "saved step 4\n"
    assert project("logs", "--offset", "9").out.startswith("at step 0\n")


def test_run_gives_the_machine_back_after_a_failed_job(project):
    done = project("run", "--yes", "--json", "--", "--exit", "5", code=5)
    assert "Nothing is saved yet" in done.err and "saved step 3" in done.err
    assert '"state": "failed"' in done.out
    assert project.steps() == [1, 2, 3]
    assert project.json("status")["machine"]["state"] == "none"


def test_the_job_and_a_login_get_the_same_environment(project):
    odd = """a b 'c' "d" $HOME `id` \\ 中文\nsecond line"""
    show = 'printf "%s|" "$ODD" "$BATCH"; test -d "$CLOUDTRAIN_OUTPUT_DIR" && python args.py'
    project.write("args.py", "import sys; print(sys.argv[1:], sys.prefix.endswith('/env'))")
    project.configure(run=show, env={"ODD": odd, "BATCH": 32})
    project("up", "--yes")
    done = project("train", "--", "a b", "$(touch x)", "--flag")
    assert done.out == f"{odd}|32|['a b', '$(touch x)', '--flag'] True\n"
    assert project.remote(show) == f"{odd}|32|[] True\n"
    assert project("ssh", "--", "cat", stdin=bytes(range(256))).stdout == bytes(range(256))
    assert project("ssh", "--", "sh", "-c", "echo no >&2; exit 9", code=9).err == "no\n"


def test_fresh_sets_old_outputs_aside_and_they_are_never_resumed(project):
    project("up", "--yes")
    project("train", "--", "--steps", "5")
    project("fetch")
    assert "starting at step 0" in project("train", "--fresh", "--", "--steps", "2").out
    project("down")
    assert project.steps() == [1, 2]
    kept = {path.name for path in project.outputs.glob("_cloudtrain/set-aside/*/*")}
    assert kept == {"history.txt", *(f"step-{step}.keras" for step in range(1, 6))}
    assert "starting at step 2" in project("run", "--yes").out
