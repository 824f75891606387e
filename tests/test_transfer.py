"""Files on their way up and home, over a real sshd."""

import array
import os
import random
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from cloudtrain.transfer.ignore import Upload
from tests.client import SAMPLES, snapshot, work_folder

KERAS = (SAMPLES / "untrained.keras").read_bytes()
MB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def uploaded(host):
    return {path for path in snapshot(work_folder(host)) if not path.startswith("outputs")}


def test_odd_names_and_sizes_round_trip(on_ssh):
    names = ["with space", 'it\'s "quoted"', "$HOME `id`", "-dash", "中文/数据.txt", "new\nline"]
    for number, name in enumerate([*names, os.fsdecode("旧".encode("gbk"))]):
        on_ssh.write(f"tree/{name}", noise(number * 1000, number))
    for size in (4 * MB - 1, 4 * MB, 9 * MB + 1):
        on_ssh.write(f"tree/{size}", noise(size, size))
    on_ssh.write("tree/run.sh", "true").chmod(0o755)
    (on_ssh.folder / "tree/empty/inner").mkdir(parents=True)
    os.utime(on_ssh.folder / "tree/-dash", (10**9, 10**9))
    on_ssh.configure(run="cp -a tree outputs/")("run")
    assert snapshot(on_ssh.outputs / "tree") == snapshot(on_ssh.folder / "tree")
    assert (on_ssh.outputs / "tree/-dash").stat().st_mtime == 10**9


def test_what_the_upload_leaves_out(on_ssh, host, tmp_path):
    left_out = [".git/HEAD", ".env", "a/.env.local", "a/__pycache__/x.pyc", "e/pyvenv.cfg", "e/x"]
    left_out += ["data/big", "logs/a.log", "id_rsa", "raw/old/x", "scratch/x"]
    kept = ["data/keep", "src/data/x", "listed.csv", "venv/notes.txt", "cert.pem", "a/outputs/x"]
    for name in left_out + kept:
        on_ssh.write(name, "x" * 200)
    for name in ("aws.pem", "keys/deploy"):
        on_ssh.write(name, host.key.read_bytes())
    on_ssh.write(".gitignore", "listed.csv\n")
    on_ssh.write(
        ".cloudtrainignore",
        "\ufeffdata/*\r\n!data/keep\r\n*.log\r\n.*ignore\r\nraw\\old\\\r\n./scratch\r\n",
    )
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/set").write_text("linked")
    for name, target in {
        "link": tmp_path / "outside",
        "loop": ".",
        "up": "..",
        "dead": "x",
    }.items():
        (on_ssh.folder / name).symlink_to(target)
    on_ssh("up")
    own = {"cloudtrain.yaml", "trainer.py", "weights.bin", "link/set"}
    assert uploaded(host) == {*kept, *own}


@pytest.mark.parametrize("others", [0, 1000])
def test_the_uploaded_copy_follows_edits_but_the_jobs_files_are_kept(on_ssh, host, others):
    for number in range(others):
        on_ssh.write(f"many/{number}", str(number))
    for name in ("gone/deep/a", "becomes-folder", "becomes-file/x", "both", "theirs", "mode"):
        on_ssh.write(name, "old")
    on_ssh.configure(run="echo job > both; echo job > theirs; echo job > made")("up")
    on_ssh("train")
    shutil.rmtree(on_ssh.folder / "gone")
    shutil.rmtree(on_ssh.folder / "becomes-file")
    (on_ssh.folder / "becomes-folder").unlink()
    for name in ("becomes-folder/x", "becomes-file", "both"):
        on_ssh.write(name, "new")
    (on_ssh.folder / "mode").chmod(0o755)
    assert "kept there: theirs" in on_ssh.configure(run="true")("train").err

    there = snapshot(work_folder(host))
    assert not [path for path in there if path.startswith("gone")]
    assert {there[name][0] for name in ("becomes-folder/x", "becomes-file", "both")} == {b"new"}
    assert there["mode"] == (b"old", True)
    assert sum(path.startswith("many/") for path in there) == others
    assert "outside outputs/" in on_ssh("down").err
    own = on_ssh.outputs / "_cloudtrain"
    assert snapshot(own / "elsewhere") == dict.fromkeys(["made", "theirs"], (b"job\n", False))
    assert [path.read_text() for path in own.glob("set-aside/*/both")] == ["job\n"]


def test_only_what_differs_crosses_the_link_and_it_is_compressed(proxy, on_ssh, host):
    data = on_ssh.write("data.bin", noise(40 * MB))
    on_ssh.write("table.csv", "".join(f"{n},{n % 7},label\n" for n in range(500_000)))
    on_ssh.configure(run="true")("up")
    assert proxy.connections > 1

    def sent_by_train():
        proxy.reset()
        on_ssh("train")
        return proxy.up

    assert sent_by_train() < 20_000
    with data.open("r+b") as file:
        file.write(b"edit")
    assert MB / 4 < sent_by_train() < MB / 2
    data.rename(data.with_name("moved.bin"))
    assert sent_by_train() < 30_000
    on_ssh.write("table.csv", "".join(f"{n},{n % 5},other\n" for n in range(500_000)))
    assert sent_by_train() < 2 * MB
    assert (work_folder(host) / "moved.bin").read_bytes() == b"edit" + noise(40 * MB)[4:]


def test_weights_shrink_and_the_next_checkpoint_sends_only_its_changed_tensors(proxy, on_ssh, host):
    chance = random.Random(0)

    def tensor(floats):
        return array.array("f", (chance.gauss(0, 0.02) for _ in range(floats))).tobytes()

    def sent_for(name):
        # As in PyTorch, each member carries the file's name, so all of them shift.
        with zipfile.ZipFile(on_ssh.folder / f"{name}.pt", "w") as archive:
            for number, data in enumerate(tensors):
                archive.writestr(f"{name}/data/{number}", data)
        proxy.reset()
        on_ssh("train")
        saved = (on_ssh.folder / f"{name}.pt").read_bytes()
        assert (work_folder(host) / f"{name}.pt").read_bytes() == saved
        return proxy.up / len(saved)

    on_ssh.configure(run="true")("up")
    tensors = [tensor(floats) for floats in (100, 20_000, 100_001) * 10]
    assert sent_for("step-900") < 0.87
    tensors[3:6] = [tensor(len(data) // 4) for data in tensors[3:6]]
    assert sent_for("step-1000") < 0.1


def test_a_cut_transfer_carries_on_inside_a_large_file(proxy, on_ssh, host):
    on_ssh.configure(run="true")("up")
    on_ssh.write("data.bin", noise(100 * MB))
    proxy.reset()
    proxy.cut_after = 80 * MB
    assert "again" in on_ssh("train", code=1).err
    assert "data.bin" not in uploaded(host)
    proxy.reset()
    on_ssh("train")
    assert proxy.up < 60 * MB
    assert (work_folder(host) / "data.bin").read_bytes() == noise(100 * MB)

    (work_folder(host) / "outputs/result.bin").write_bytes(noise(100 * MB, 1))
    proxy.reset()
    proxy.cut_after = 80 * MB
    assert "Nothing was removed" in on_ssh("down", code=1).err
    assert not (on_ssh.outputs / "result.bin").exists()
    proxy.reset()
    on_ssh("down")
    assert proxy.down < 60 * MB
    assert (on_ssh.outputs / "result.bin").read_bytes() == noise(100 * MB, 1)


def test_a_host_that_allows_few_connections_and_sessions(client, new_host):
    host = new_host(options=["MaxStartups 1", "MaxSessions 1"])
    client.write("data.bin", noise(40 * MB))
    client.configure(run="cp data.bin outputs/", setup="true").use(host)("run")
    assert (client.outputs / "data.bin").read_bytes() == noise(40 * MB)


def test_fetch_takes_the_newest_checkpoint_and_never_loses_a_local_file(on_ssh):
    on_ssh("up")
    on_ssh("train")
    on_ssh("fetch")
    assert on_ssh.steps() == [3]
    assert on_ssh.json("fetch")["files"] == 0
    on_ssh("fetch", "--all")
    assert on_ssh.steps() == [1, 2, 3]

    on_ssh("train", "--resume", "--", "--steps", "6", "--keep", "1")
    on_ssh.write("outputs/history.txt", "my notes")
    assert on_ssh.json("fetch")["set_aside"] == ["outputs/history.txt"]
    (mine,) = on_ssh.outputs.glob("_cloudtrain/set-aside/*/outputs/history.txt")
    assert mine.read_text() == "my notes"
    assert on_ssh.steps() == [1, 2, 3, 6]


def test_down_newest_and_discard_give_up_what_they_say(on_ssh):
    for flag, steps in (("--discard", []), ("--newest", [3])):
        on_ssh("up")
        on_ssh("train")
        on_ssh("down", flag, "--yes")
        assert on_ssh.steps() == steps


def test_a_checkpoint_cut_short_never_replaces_its_good_copy(on_ssh, host):
    on_ssh.configure(run="cp weights.bin outputs/last.keras")("up")
    on_ssh("train")
    on_ssh("fetch")
    (work_folder(host) / "outputs/last.keras").write_bytes(KERAS[:500])
    on_ssh("fetch", "--all")
    assert (on_ssh.outputs / "last.keras").read_bytes() == KERAS
    assert (on_ssh.outputs / "_cloudtrain/broken/last.keras").read_bytes() == KERAS[:500]
    assert "Resuming from outputs/last.keras" in on_ssh("train", "--resume").err


def test_fetch_while_the_trainer_rewrites_and_deletes(on_ssh):
    on_ssh.write(
        "churn.py",
        """
import itertools, os, shutil, time
print("holding")
for step in itertools.count(1):
    shutil.copy("weights.bin", f"outputs/step-{step}.keras")
    if step > 2:
        os.remove(f"outputs/step-{step - 2}.keras")
    with open("outputs/same.bin", "r+b" if step > 1 else "wb") as file:
        file.write(bytes([step % 256]) * 10_000_000)
    time.sleep(0.05)
""",
    )
    on_ssh.configure(run="python churn.py")("up")
    on_ssh("train", "--detach")
    on_ssh.wait_for_log("holding")
    seen = []
    for _ in range(4):
        on_ssh("fetch")
        assert set(seen) <= set(seen := on_ssh.steps())
        assert {path.read_bytes() for path in on_ssh.outputs.glob("*.keras")} <= {KERAS}
        for path in on_ssh.outputs.glob("same.bin"):
            assert len(set(path.read_bytes())) == 1 and path.stat().st_size == 10_000_000
    on_ssh("down", "--yes")
    assert on_ssh.steps()


def test_down_destroys_nothing_if_a_file_cannot_be_fetched(on_ssh, host):
    on_ssh.configure(run="echo work > outputs/locked; chmod 0 outputs/locked")("up")
    on_ssh("train")
    refusal = on_ssh("down", code=1).err
    assert "locked" in refusal and "Nothing was removed" in refusal
    (work_folder(host) / "outputs/locked").chmod(0o600)
    on_ssh("down")
    assert (on_ssh.outputs / "locked").read_text() == "work\n"


def test_down_leaves_behind_only_what_can_be_made_again(on_ssh, tmp_path):
    Path(tmp_path / "datasets").mkdir()
    Path(tmp_path / "datasets/big").write_text("data")
    job = f"ln -s {tmp_path}/datasets linked; mkdir -p ignored __pycache__; touch __pycache__/x"
    on_ssh.write(".cloudtrainignore", "ignored/\n")
    on_ssh.configure(setup="echo x > downloaded", run=f"{job}; echo w > ignored/model.bin")("run")
    assert set(snapshot(on_ssh.outputs / "_cloudtrain/elsewhere")) == {"ignored/model.bin"}


def test_down_keeps_the_machines_version_of_a_file_changed_here(on_ssh):
    on_ssh.configure(run="echo two days > outputs/model.pkl")("up")
    on_ssh("train")
    on_ssh("fetch")
    on_ssh.write("outputs/model.pkl", "smoke test")
    assert "You changed outputs/model.pkl" in on_ssh("down").err
    texts = {path.read_text() for path in on_ssh.outputs.rglob("model.pkl")}
    assert texts == {"smoke test", "two days\n"}


@pytest.mark.parametrize("seed", range(30))
def test_ignore_rules_work_as_in_git(tmp_path, seed):
    rules = ["*", "*/", "*.py", "/*", "data", "data/", "data/*", "/data", "src/", "**/data/x"]
    rules += ["src/**", "data/keep/", "[ab].*", "x"]
    chance = random.Random(seed)
    chosen = [chance.choice(["", "", "!"]) + rule for rule in chance.sample(rules, 4)]
    for folder in ("", "data", "data/keep", "src", "src/data"):
        (tmp_path / folder).mkdir(exist_ok=True)
        for name in ("a.py", "b.txt", "x"):
            (tmp_path / folder / name).touch()
    (tmp_path / ".cloudtrainignore").write_text("\n".join(chosen))
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    command = ["git", "ls-files", "--others", "--exclude-from=.cloudtrainignore"]
    by_git = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert sorted(Upload(tmp_path, "outputs").listing()) == sorted(by_git), chosen


def test_only_its_very_name_lets_a_secret_into_the_upload(on_ssh, host):
    for name in ("src/.env", "src/.aws/credentials", "src/a.py", "src/wanted/.env"):
        on_ssh.write(name)
    on_ssh.write("src/key.json", host.key.read_bytes())
    on_ssh.write(".cloudtrainignore", "/*\n!/src/\n!*.json\n!src/wanted/.env\n")
    on_ssh("up")
    assert uploaded(host) == {"src/a.py", "src/wanted/.env"}


def test_a_half_written_file_does_not_replace_its_whole_copy_but_a_log_is_fetched(on_ssh):
    on_ssh.configure(run="echo whole > outputs/model.pkl")("up")
    on_ssh("train")
    on_ssh("fetch")
    opened = "exec 3> outputs/model.pkl 4> outputs/train.log; printf ha >&3; echo line >&4"
    on_ssh.configure(run=f"{opened}; echo holding; sleep 1000")("train", "--detach")
    on_ssh.wait_for_log("holding")
    assert "the job is writing it: outputs/model.pkl" in on_ssh("fetch").err
    assert (on_ssh.outputs / "model.pkl").read_text() == "whole\n"
    assert (on_ssh.outputs / "train.log").read_text() == "line\n"
