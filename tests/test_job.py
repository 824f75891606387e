"""Supervising the job, and resuming it."""

import os
import signal

import psutil
import pytest

from tests.client import SAMPLES, wait_for_output, work_folder
from tests.rig.waiting import wait_for

KERAS = (SAMPLES / "untrained.keras").read_bytes()


def alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_stop_leaves_no_process_behind(on_local):
    stubborn = "trap '' TERM; echo pid $$; exec sleep 1000"
    on_local.write("child.sh", stubborn)
    on_local.configure(run="bash child.sh & (setsid env -i bash child.sh &); bash child.sh")
    on_local("up")
    on_local("train", "--detach")
    wait_for(lambda: on_local("logs").out.count("pid") == 3)
    pids = [int(word) for word in on_local("logs").out.split()[1::2]]
    assert all(map(alive, pids))
    assert on_local.json("stop", "--grace", "1")["state"] == "stopped"
    assert not any(map(alive, pids))


def test_a_trainer_under_a_shell_gets_its_time_to_save(on_local):
    on_local.write(
        "slow.py",
        "import signal, time\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [15]); print('holding'); signal.sigwait([15])\n"
        "time.sleep(1); print('saved')",
    )
    on_local.configure(run="true && python slow.py && echo more")("up")
    on_local("train", "--detach")
    on_local.wait_for_log("holding")
    on_local("stop")
    assert on_local("logs").out == "holding\nsaved\n"


@pytest.mark.parametrize(
    ("command", "code"), [("kill -9 $$", 137), ("no-such-program", 127), ("exit 3 | tee log", 3)]
)
def test_exit_codes(on_local, command, code):
    assert on_local.configure(run=command).json("run", code=code)["exit_code"] == code


def test_a_job_whose_supervisor_died_can_still_be_stopped(on_local):
    on_local.configure(run="echo $PPID; exec python trainer.py")("up")
    on_local("train", "--detach", "--", "--hold")
    on_local.wait_for_log("holding")
    supervisor = int(on_local("logs").out.split()[0])
    os.kill(supervisor, signal.SIGKILL)
    wait_for(lambda: not alive(supervisor))
    assert on_local.json("status")["run"]["state"] == "running"
    run = on_local.json("stop")
    assert (run["state"], run["step"]) == ("stopped", 4)


def test_a_job_that_empties_its_outputs_keeps_its_log(on_ssh):
    on_ssh.configure(run="echo before; rm -r outputs; echo after")("run")
    assert on_ssh("logs").out == "before\nafter\n"


def test_the_log_goes_on_across_a_cut_link_with_no_gap_or_repeat(proxy, on_ssh, host):
    on_ssh.configure(run="seq 1 1000; until [ -e go ]; do sleep 0.05; done; seq 1001 2000")("up")
    attached = on_ssh.start("train")
    wait_for_output(attached, "1000")
    proxy.refusing = True
    proxy.cut()
    wait_for_output(attached, "Reconnecting")
    (work_folder(host) / "go").touch()
    proxy.reset()
    assert attached.wait(120) == 0
    numbers = [int(line) for line in attached.log.read_text().splitlines() if line.isdigit()]
    assert numbers == list(range(1, 2001))


def test_a_cut_newest_checkpoint_is_set_aside_and_the_one_before_is_used(on_ssh, host):
    on_ssh("up")
    on_ssh("train", "--", "--steps", "10")
    (work_folder(host) / "outputs/step-10.keras").write_bytes(KERAS[:-40])
    on_ssh("fetch")
    assert on_ssh.steps() == [9]
    done = on_ssh("train", "--resume", "--", "--steps", "9")
    assert "Set aside step-10.keras" in done.err and "starting at step 9" in done.out
    on_ssh("down")
    (kept,) = on_ssh.outputs.glob("_cloudtrain/set-aside/*/step-10.keras")
    assert kept.read_bytes() == KERAS[:-40]


def test_resume_refuses_when_no_checkpoint_is_usable(on_ssh):
    on_ssh.write("outputs/step-5.keras", KERAS[:100])
    on_ssh("up")
    refusal = on_ssh("train", "--resume", code=1).err
    assert "step-5.keras" in refusal and "--fresh" in refusal
    assert on_ssh.json("status")["run"] is None


def test_a_new_machine_gets_the_newest_checkpoint_and_a_working_state_file(on_ssh):
    for file in (SAMPLES / "tf2").glob("ckpt-*"):
        on_ssh.write(f"outputs/{file.name}", file.read_bytes())
    on_ssh.write("outputs/checkpoint", 'model_checkpoint_path: "C:\\\\old\\\\ckpt-2"\n')
    on_ssh.write("outputs/_cloudtrain/set-aside/x/old.txt")
    show = 'echo "${CLOUDTRAIN_CHECKPOINT#*/outputs}"; head -1 outputs/checkpoint; ls outputs'
    done = on_ssh.configure(run=show)("run")
    assert done.out.splitlines() == [
        "/ckpt-3",
        'model_checkpoint_path: "ckpt-3"',
        *("checkpoint", "ckpt-3.data-00000-of-00001", "ckpt-3.index"),
    ]
    assert on_ssh.json("status")["run"]["step"] == 1100


def test_a_script_with_a_format_of_its_own_resumes_by_itself(on_ssh):
    on_ssh.configure(run="echo x >> outputs/state; wc -l < outputs/state")
    assert [on_ssh("run").out for _ in range(2)] == ["1\n", "2\n"]


def test_resume_refuses_when_both_sides_trained_on(on_ssh):
    on_ssh("up")
    on_ssh("train")
    on_ssh("fetch")
    on_ssh("train", "--resume", "--", "--steps", "5", "--keep", "1")
    # The fetched step 3 is old news, and is not sent back.
    assert "Uploaded" not in on_ssh("train", "--resume", "--", "--steps", "6").err
    on_ssh.write("outputs/step-9.keras", KERAS)
    refusal = on_ssh("train", "--resume", code=1).err
    assert "step-9.keras" in refusal and "step-6.keras" in refusal


def test_the_trainer_hears_sigterm_before_its_workers_and_its_tee(on_local):
    on_local.write(
        "loader.py",
        """
import signal, subprocess, time
worker = subprocess.Popen(["sleep", "1000"])
signal.pthread_sigmask(signal.SIG_BLOCK, [15]); print("holding"); signal.sigwait([15])
time.sleep(1); print("saved; worker:", worker.poll())
""",
    )
    on_local.write("wrapper.py", "import os; os.system('python loader.py | tee copy')")
    on_local.configure(run="python wrapper.py")("up")
    on_local("train", "--detach")
    on_local.wait_for_log("holding")
    on_local("stop")
    assert on_local("logs").out == "holding\nsaved; worker: None\n"
