"""Stalled links, full disks, rivals, secrets and logs that misbehave."""

import random
import shutil
import sys
from pathlib import Path

import pytest

from cloudtrain import CloudtrainError
from cloudtrain.basics.bars import BarThinner
from cloudtrain.basics.masking import Masker
from cloudtrain.transfer import ignore, names
from tests.client import Client, snapshot, wait_for_output, work_folder
from tests.rig.waiting import wait_for

MB = 1 << 20


def test_a_link_that_stalls_without_closing(proxy, on_ssh, host):
    on_ssh.configure(run="seq 1 5; until [ -e go ]; do sleep 0.05; done; seq 6 9")("up")
    attached = on_ssh.start("train")
    wait_for_output(attached, "5\n")
    proxy.flowing.clear()
    assert on_ssh.json("status")["machine"]["state"] == "unreachable"
    wait_for_output(attached, "Reconnecting")
    (work_folder(host) / "go").touch()
    proxy.flowing.set()
    assert attached.wait(120) == 0
    assert [line for line in attached.log.read_text().split("\n") if line.isdigit()] == [
        *"123456789"
    ]


def test_commands_at_once_give_one_machine_and_one_job(on_ssh, host):
    def race(*commands):
        rivals = [on_ssh.start(*command) for command in commands]
        return [(rival.wait(300), rival.log.read_text()) for rival in rivals]

    on_ssh.configure(setup="until [ -e ~/go ]; do sleep 0.05; done")
    rivals = [on_ssh.start("up"), on_ssh.start("up")]
    loser = wait_for(lambda: next((r for r in rivals if r.poll() is not None), None), timeout=120)
    assert loser.returncode == 1 and "Another cloudtrain command" in loser.log.read_text()
    assert "Another cloudtrain command" in on_ssh("down", code=1).err
    (host.home / "go").touch()
    assert sorted(rival.wait(300) for rival in rivals) == [0, 1]

    train = ["train", "--resume", "--detach", "--", "--hold"]
    (_, _), (code, said) = sorted(race(train, train))
    assert code == 1 and ("running already" in said or "Another cloudtrain command" in said)
    assert len(list(work_folder(host).parent.glob("runs/*"))) == 1


def test_another_computer_must_wait_for_the_machines_lock(on_ssh, host, tmp_path):
    on_ssh("up")
    state = shutil.copytree(on_ssh.env["CLOUDTRAIN_HOME"], tmp_path / "other state")
    other = Client(on_ssh.folder, {**on_ssh.env, "CLOUDTRAIN_HOME": str(state)})
    on_ssh.configure(setup="echo waiting; until [ -e ~/go ]; do sleep 0.05; done")
    first = on_ssh.start("train")
    wait_for_output(first, "waiting")
    assert "Another computer" in other("train", code=1).err
    (host.home / "go").touch()
    assert first.wait(120) == 0


def test_a_full_disk_on_the_machine(on_ssh, new_host):
    host = new_host(lambda sandbox: (sandbox.home / "small").mkdir())
    (host.home / "cloudtrain").mkdir()
    (host.home / "cloudtrain/projects").symlink_to("../small")
    on_ssh.write("data.bin", "good")
    on_ssh.configure(run="python trainer.py && cat /dev/zero > outputs/filler").use(host)("up")
    on_ssh.write("data.bin", random.randbytes(30 * MB))
    assert "disk of the machine is full" in on_ssh("train", code=1).err
    assert on_ssh.remote("cat data.bin") == "good"

    on_ssh.write("data.bin", "good")
    assert on_ssh.json("train", code=1)["state"] == "failed"
    on_ssh("down")
    assert on_ssh.steps() == [1, 2, 3]


def test_a_full_disk_on_the_laptop(on_ssh, new_host):
    on_ssh.configure(run="head -c 30000000 /dev/urandom > outputs/result")("up")
    on_ssh("train")
    # A second sandbox has the small disk, so it plays the laptop.
    laptop = new_host(lambda sandbox: (sandbox.home / "small").mkdir())
    kept = {name: on_ssh.env[name] for name in ("HOME", "CLOUDTRAIN_HOME")}
    variables = " ".join(f"{name}={value}" for name, value in kept.items())
    script = f"""
        cd "{on_ssh.folder}" && mv outputs/* ~/small && rmdir outputs && ln -s ~/small outputs
        echo good > outputs/result
        {variables} {sys.executable} -m cloudtrain down
        cat outputs/result
    """
    stage = Client(on_ssh.folder.with_name("laptop"), on_ssh.env)
    done = stage.configure(run=script).use(laptop)("run")
    assert "disk of this computer is full" in done.out and "Nothing was removed" in done.out
    assert done.out.endswith("good\n")
    on_ssh.outputs.unlink()
    on_ssh("down")
    assert (on_ssh.outputs / "result").stat().st_size == 30_000_000


def test_secrets_reach_the_job_and_nothing_else(on_aws, rig):
    secret = "s3cr3t-" + random.randbytes(8).hex()
    show = 'printf "%s" "${TOKEN:0:9}"; sleep 0.2; echo "${TOKEN:9} ${#TOKEN}"'
    spy = 'grep -lsF -f <(echo "$TOKEN") /proc/*/cmdline; true'
    on_aws.configure(secrets=["TOKEN"], setup=show, run=f"{show}; {spy}")
    assert "TOKEN is not set" in on_aws("up", "--yes", code=2).err
    assert rig.calls == []

    on_aws.env["TOKEN"] = secret
    assert on_aws("up", "--yes").out == on_aws("train").out == "*** 23\n"
    on_aws("fetch")
    (instance,) = rig.instances.values()
    places = (on_aws.folder, Path(on_aws.env["HOME"]), instance.home / "cloudtrain/projects")
    files = [path for place in places for path in place.rglob("*") if path.is_file()]
    assert not [path for path in files if secret.encode() in path.read_bytes()]
    assert secret not in str([call.params for call in rig.calls]) + str(instance.user_data)


@pytest.mark.parametrize("seed", range(20))
def test_masking_does_not_depend_on_where_output_is_cut(seed):
    chance, secrets = random.Random(seed), ["abab", "ababc1", "line one\nline two"]
    text = "".join(chance.choices([*secrets, "line two", "ab", "c", " "], k=60)).encode()
    masker, whole, cuts = (
        Masker(secrets),
        Masker(secrets),
        sorted(chance.sample(range(len(text)), 40)),
    )
    parts = (text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    masked = b"".join(map(masker.feed, parts)) + masker.flush()
    assert masked == whole.feed(text) + whole.flush()
    assert b"abab" not in masked and b"line" not in masked


def test_bars_split_characters_and_bad_bytes_in_the_c_locale(on_ssh):
    on_ssh.write(
        "noisy.py",
        """
import os, time
os.write(1, "训练".encode()[:4]); time.sleep(0.3)
os.write(1, "训练".encode()[4:] + b" \\xff\\r\\n")
for done in range(100_001):
    os.write(1, b"\\r%d of 100000" % done)
os.write(1, b"\\n[bold]end[/bold]\\rlast")
""",
    )
    on_ssh.env["LC_ALL"] = "C"
    lines = on_ssh.configure(run="python noisy.py", env={"LC_ALL": "C"})("run").out.splitlines()
    assert lines[0] == "训练 \ufffd" and len(lines) < 40
    assert lines[-3:] == ["100000 of 100000", "[bold]end[/bold]", "last"]


def test_a_line_end_cut_in_two_is_no_redraw():
    thinner = BarThinner()
    assert "".join(map(thinner.feed, ["a\r", "\nb", "\r", "\n", "\n"])) == "a\nb\n\n"


def test_a_huge_log_is_rotated_and_keeps_its_start_and_end(on_ssh, host):
    on_ssh.configure(run="echo first; yes $(printf %0999d 0) | head -c 400000000; echo last")("up")
    on_ssh("train", "--detach")
    assert on_ssh.wait_for_end()["state"] == "succeeded"
    assert sum(f.stat().st_size for f in work_folder(host).parent.glob("runs/*/*.log")) < 260 * MB
    assert on_ssh("logs", "--tail", "2").out == "0" * 999 + "\nlast\n"
    assert on_ssh.json("logs", "--offset", 400_000_006)["text"] == "last\n"
    on_ssh("down")
    whole = on_ssh("logs").out
    assert whole.startswith("first\n") and whole.endswith("last\n") and "were dropped" in whole


def test_too_many_files_are_refused(api, on_ssh, monkeypatch):
    monkeypatch.setattr(ignore, "MOST_FILES", 2)
    with pytest.raises(CloudtrainError, match=r"more than 2 files.*\.cloudtrainignore"):
        api.up()


def test_names_that_a_windows_disk_cannot_hold_are_not_lost(api, on_ssh, host, monkeypatch):
    assert names.Disk.at(on_ssh.folder) == names.Disk(False, False, False)
    monkeypatch.setattr(names.Disk, "at", lambda folder: names.Disk(True, True, True))
    odd = ["a.txt", "A.txt", "12:30?.log", "nul.txt", "end.", "Run", "run/x", "\udcff", "a\\b", "é"]
    odd += ["e\u0301", "dots../x", "12%3A30%3F.log"]
    api.up()
    for name in odd:
        path = work_folder(host) / "outputs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(ascii(name))
    api.down()
    home = {path: file[0].decode() for path, file in snapshot(on_ssh.outputs).items() if file}
    assert sorted(home.values()) == sorted(map(ascii, odd))
    assert len({names.fold(path) for path in home} - {"run"}) == len(odd)
    assert {"%6Eul.txt", "end%2E", "%FF", "a%5Cb", "dots.%2E/x", "12%3A30%3F.log"} <= home.keys()
