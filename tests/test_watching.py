"""Live progress and its warnings, TensorBoard, and forwarded ports."""

import json
import re
import signal
import socket
import subprocess
import urllib.request

import psutil
import pytest

from cloudtrain.records.results import Progress
from cloudtrain.wording import outlook
from tests import tools
from tests.client import SAMPLES, wait_for_output
from tests.on_aws import stop_after_final_backup
from tests.rig.waiting import wait_for

STEPPER = """\
import itertools, os, time
for step in itertools.count(1):
    loss = "nan" if os.path.exists(os.path.expanduser("~/nan")) else 1 / step
    print(f"step {step}/100000 loss {loss} [bold]<b>")
    time.sleep(0.05)
"""


def with_smi(new_host, tmp_path, body):
    """A host whose nvidia-smi answers the question about use with `body`."""
    script = tmp_path / "smi"
    script.write_text(f"#!/bin/bash\n[[ $* == *utilization* ]] || exit 9\n{body}\n")
    return new_host(lambda sandbox: sandbox.add_standin("nvidia-smi", script))


def progress_once(client, condition):
    def met():
        status = client.json("status")
        return status["progress"] and condition(status["progress"]) and status

    return wait_for(met, "the progress", 120)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as page:
        return page.read()


def test_status_watch_and_train_show_progress_and_warn(client, new_host, tmp_path):
    host = with_smi(new_host, tmp_path, "echo '0, Tesla T4, 97, 4096, 15360'")
    client.write("job.py", STEPPER)
    client.configure(run="python job.py", limits={"time": "20m"})
    client.use(host, gpu="none", price="$3600")("up")
    attached = client.start("train")
    status = progress_once(client, lambda p: p["seconds_left"] and p["gpus"])
    progress = status["progress"]
    assert progress["loss"] == pytest.approx(1 / progress["step"], rel=0.01)
    assert 0.04 < progress["seconds_per_step"] < 1 and progress["total_steps"] == 100000
    assert progress["cost_to_end"] == pytest.approx(progress["seconds_left"])
    assert progress["disk_free"] > 0 and len(progress["losses"]) > 1
    assert "time limit comes in" in status["warnings"][0]
    assert re.search(
        r"Loss +\S+ █.*▁\nEnd +in .* more\nGPU +Tesla T4: 97% busy, 4.0 of 15 GiB",
        client("status").out,
    )
    wait_for_output(attached, "[cloudtrain] step ")

    watching = client.start("status", "--watch", "--json")
    (host.home / "nan").touch()
    wait_for_output(attached, "[cloudtrain] Warning: The loss is NaN")
    wait_for_output(watching, '"loss_is_nan": true')
    client("stop")
    assert watching.wait(60) == 0
    states = [json.loads(line)["run"]["state"] for line in watching.log.read_text().splitlines()]
    assert (states[0], states[-1]) == ("running", "stopped")
    assert attached.log.read_text().count("The loss is NaN") == 1
    assert "loss nan [bold]<b>" in attached.log.read_text()

    client("down")
    (file,) = client.outputs.glob("_cloudtrain/logs/*.notes.json")
    notes = json.loads(file.read_text())
    assert (notes["gpus"], notes["gpu_use"][0][1], notes["price_per_hour"]) == (
        ["Tesla T4"],
        97,
        3600,
    )


@pytest.mark.parametrize(
    ("body", "gpus"),
    [
        ("echo '0, Tesla T4, [N/A], [N/A], [N/A]'", [["Tesla T4", None, None, None]]),
        ("touch ~/asked; exec sleep 1000", []),
    ],
)
def test_an_odd_nvidia_smi_or_a_log_without_steps_leaves_fields_unknown(
    client, new_host, tmp_path, body, gpus
):
    host = with_smi(new_host, tmp_path, body)
    job = "head -c 99999 /dev/urandom | tee outputs/events.out.tfevents.1.x"
    client.configure(run=f"{job}; until [ -e ~/go ]; do sleep 0.1; done").use(host, gpu="none")
    client("run", "--detach")
    status = progress_once(client, lambda p: p["gpus"] or (host.home / "asked").exists())
    assert [list(gpu.values()) for gpu in status["progress"]["gpus"]] == gpus
    assert (status["progress"]["step"], status["progress"]["loss"]) == (None, None)
    assert "Loss" not in client("status").out and status["warnings"] == []
    (host.home / "go").touch()
    assert client.wait_for_end()["state"] == "succeeded"


def test_the_notes_name_the_commit_and_the_versions(on_local):
    git = ["git", "-C", on_local.folder, "-c", "user.name=x", "-c", "user.email=x@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "first"], ["tag", "-am", "v", "v1"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    on_local.configure(env={"EDITED": "yes"})("run")
    (file,) = on_local.outputs.glob("_cloudtrain/logs/*.notes.json")
    notes = json.loads(file.read_text())
    assert (
        notes["commit"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    )
    assert notes["edited"] and notes["python"].startswith("3.")
    assert any(package.startswith("pip==") for package in notes["packages"])


@pytest.mark.parametrize(
    ("fields", "kinds"),
    [
        ({"gpu_idle_seconds": 30, "disk_free": 10**11, "disk_full_in": 10**5}, []),
        ({"gpu_idle_seconds": 90}, ["gpu"]),
        ({"disk_free": 10**8}, ["disk"]),
        ({"disk_free": 10**10, "checkpoint_size": 6 * 10**9}, ["disk"]),
        ({"disk_free": 10**11, "disk_full_in": 10**4, "seconds_left": 10**5}, ["disk"]),
        ({"disk_free": 10**11, "disk_full_in": 1000, "seconds_left": 100}, []),
    ],
)
def test_what_calls_for_a_warning(fields, kinds):
    assert list(outlook.warnings(Progress(**fields), None, on_gpu=True)) == kinds


@pytest.mark.slow
def test_an_idle_gpu_under_a_running_job_is_pointed_out(client, new_host, tmp_path):
    script = (SAMPLES.parent / "rig/standins/nvidia-smi").read_text()
    (tmp_path / "smi").write_text(
        script.replace("            *)", '  utilization*) row+=", 0" ;;\n *)')
    )

    def fit_out(sandbox):
        sandbox.add_driver(["Tesla T4,7.5,15360\n"])
        sandbox.add_standin("nvidia-smi", tmp_path / "smi")

    client.configure(run="sleep 600").use(new_host(fit_out))("run", "--detach")
    (warning,) = wait_for(lambda: client.json("status")["warnings"], "a warning", 200, pause=2)
    assert "The GPU has been idle" in warning


def test_tensorboard_serves_through_the_tunnel_and_after_down(on_ssh, host):
    events = next((SAMPLES / "metrics").rglob("*tfevents*"))
    on_ssh.write("events", events.read_bytes())
    on_ssh.configure(run="cp events outputs/events.out.tfevents.1.sample")("up")
    on_ssh("train")
    for where in ("trainer@", "outputs"):
        board = on_ssh.start("tensorboard", "--port", port := free_port())
        wait_for_output(board, "Ctrl-C ends it")
        url = f"http://127.0.0.1:{port}/"
        assert url in board.log.read_text() and where in board.log.read_text()
        assert b"TensorBoard" in get(url)
        wait_for(
            lambda url=url: b"loss" in get(f"{url}data/plugin/scalars/tags").lower(), "tags", 60
        )
        # uv, which starts it, keeps its connection to the package index if it had to ask there.
        programs = [p for p in serving(on_ssh) if p.name() != "uv"]
        assert {c.laddr.ip for p in programs for c in p.net_connections("tcp")} == {"127.0.0.1"}
        board.send_signal(signal.SIGINT)
        assert board.wait(60) == 130
        wait_for(lambda: not serving(on_ssh), "TensorBoard to end")
        on_ssh("down")


def serving(client):
    lines = ((p, " ".join(p.info["cmdline"] or [])) for p in psutil.process_iter(["cmdline"]))
    return [p for p, line in lines if f"--logdir {client.folder.parent}" in line]


def test_a_port_is_forwarded(on_ssh, web):
    web.files["/big"] = bytes(range(256)) * 40_000
    far, near, dead = web.url.rpartition(":")[2], free_port(), free_port()
    on_ssh("up")
    tunnel = on_ssh.start("ssh", "-L", f"{near}:127.0.0.1:{far}", "-L", f"{dead}:1")
    wait_for_output(tunnel, "to localhost:1")
    assert get(f"http://127.0.0.1:{near}/big") == web.files["/big"]
    with socket.create_connection(("127.0.0.1", dead)) as connection:
        assert connection.recv(1) == b""
    wait_for_output(tunnel, "Nothing answers at localhost:1")
    assert "Choose another port" in on_ssh("ssh", "-L", near, code=2).err
    assert "8888:localhost:8888" in on_ssh("ssh", "-L", "99999", code=2).err


def test_a_host_that_forbids_forwarding_is_named(client, new_host):
    client.with_trainer().use(new_host(options="AllowTcpForwarding no"))("up")
    tunnel = client.start("ssh", "-L", port := free_port())
    wait_for_output(tunnel, "Forwarding")
    socket.create_connection(("127.0.0.1", port)).close()
    wait_for_output(tunnel, "AllowTcpForwarding")


@pytest.mark.parametrize("provider", ["jump", pytest.param("aws", marks=pytest.mark.slow)])
def test_plain_ssh_connects_with_the_printed_block(request, tmp_path, provider):
    client = request.getfixturevalue("on_aws" if provider == "aws" else "on_ssh")
    if provider == "jump":
        host, jump = request.getfixturevalue("host"), request.getfixturevalue("new_host")()
        config = f"Host gate\nHostName 127.0.0.1\nPort {jump.port}\nUser trainer\n"
        config += f"IdentityFile {jump.key}\n"
        (tmp_path / "user/.ssh/config").write_text(config)
        client.use(host, host=f"ssh -J gate -p {host.port} trainer@127.0.0.1")
    client("up", "--yes")
    (tmp_path / "block").write_text(block := client("ssh", "--config").out)
    client("train")
    folder = re.search("project is in (.*)", block)[1]
    options = ["-F", tmp_path / "block", "-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=yes"]
    line = f"echo by hand > {folder}/outputs/note"
    subprocess.run([tools.program("ssh"), *options, "cloudtrain-my-project", line], check=True)
    if provider == "aws":
        stop_after_final_backup(request.getfixturevalue("rig"))
    client("down")
    assert (client.outputs / "note").read_text() == "by hand\n"


def test_the_step_is_never_behind_the_saved_one(on_local):
    on_local.configure(run="echo step 3 loss 0.5; cp weights.bin outputs/step-9.keras")("up")
    on_local("train")
    assert on_local.json("status")["progress"]["step"] == 9
