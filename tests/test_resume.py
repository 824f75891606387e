"""Which checkpoint a job resumes from, and what protects it."""

import os
import shutil

import pytest

from tests.client import SAMPLES, work_folder
from tests.test_aws import instance, wait_for_backup

KERAS = (SAMPLES / "untrained.keras").read_bytes()


def test_resume_args_pass_the_checkpoint_only_when_there_is_one(on_local):
    on_local.write("args.sh", 'printf "[%s]" "$@"; cp weights.bin "outputs/it\'s step-1.keras"')
    on_local.configure(run="bash args.sh -a", resume_args="--from='{checkpoint}' --strict")
    assert on_local("run").out == "[-a]"
    assert on_local("run").out == f"[-a][--from={on_local.outputs}/it's step-1.keras][--strict]"


def test_a_trainer_that_goes_by_dates_finds_the_newest_step(on_local):
    for age, step in enumerate((90, 900, 1000)):
        os.utime(on_local.write(f"outputs/step-{step}.keras", KERAS), (10**9 - age,) * 2)
    on_local.write("outputs/step-1100.keras", KERAS[:900])
    assert on_local.configure(run="ls -t outputs/*.keras | head -1")("run").out == (
        "outputs/step-1000.keras\n"
    )


def test_checkpoints_lists_each_copy_and_why_one_is_broken(on_ssh, host):
    assert "No checkpoints yet" in on_ssh("checkpoints").out
    on_ssh("up")
    on_ssh("train")
    on_ssh("fetch")
    there = work_folder(host) / "outputs"
    (there / "step-4.keras").write_bytes(KERAS[:900])
    (there / "best.keras").write_bytes(KERAS)
    rows = {each.pop("path"): each for each in on_ssh.json("checkpoints")}
    assert rows["step-4.keras"]["state"] == "broken" and rows["step-4.keras"]["cause"]
    assert rows["step-3.keras"]["copies"] == ["local", "machine"]
    assert (rows["step-2.keras"]["copies"], rows["step-2.keras"]["size"]) == (
        ["machine"],
        len(KERAS),
    )
    assert not rows["best.keras"]["resumable"]
    assert rows["step-4.keras"]["cause"] in on_ssh("checkpoints").out.splitlines()[1]


@pytest.mark.parametrize("after", [" 2>&1 | tee 'a | b.log'", " | grep . | tee x  # all", " # no"])
def test_arguments_reach_the_trainer_and_not_what_follows_it(on_local, after):
    on_local.write("outputs/step-1.keras", KERAS)
    on_local.configure(run=f"cd . && printf '[%s]' '| tee'{after}", env={"WORD": "a b"})
    done = on_local.configure(resume_args="--x=$WORD {checkpoint}")("run", "--", "$WORD")
    assert done.out.strip() == f"[| tee][$WORD][--x=a b][{on_local.outputs}/step-1.keras]"


def test_a_format_of_ones_own_goes_through_the_checkpoints_key(on_ssh, new_host):
    saves = "for n in $@; do echo x > outputs/state-$n.bin; done"
    on_ssh.write("job.sh", f'echo "from ${{CLOUDTRAIN_CHECKPOINT##*/}}"; {saves}')
    on_ssh.configure(run="bash job.sh", checkpoints="outputs/state-*.bin")("up")
    on_ssh("train", "--", 8, 9, 10, 11, 12)
    assert "--resume" in on_ssh("train", code=2).err
    on_ssh("down", "--newest")
    listed = [(each["step"], each["state"]) for each in on_ssh.json("checkpoints")]
    assert listed == [(step, "unverified") for step in (12, 11, 10)]
    done = on_ssh.use(new_host())("run")
    assert done.out == "from state-12.bin\n" and "unverified" in done.err


@pytest.mark.parametrize("ending", ["", "--hold"])
def test_a_resumed_job_that_starts_again_is_ended_and_loses_nothing(on_local, ending):
    on_local("run", "--", "--steps", "5", "--keep", "1")
    forgetful = "rm outputs/*.keras; unset CLOUDTRAIN_CHECKPOINT; exec python trainer.py --steps 1"
    done = on_local.configure(run=f"{forgetful} {ending}")("run", code=143 if ending else 1)
    assert "started again from the beginning" in done.out
    assert on_local.json("status")["run"]["state"] == "failed"
    assert "starting at step 5" in on_local.configure(run="python trainer.py")("run").out


def test_a_new_start_in_lightnings_next_version_folder_is_seen(on_local):
    on_local.write("outputs/version_0/step-5.keras", KERAS)
    again = "mkdir outputs/version_1; cp weights.bin outputs/version_1/step-1.keras"
    assert "started again from the beginning" in on_local.configure(run=again)("run", code=1).out


def test_a_checkpoint_that_its_own_job_destroys_is_put_back(on_local):
    on_local.write("outputs/last.keras", KERAS)
    done = on_local.configure(run="echo half > outputs/last.keras; exit 1")("run", code=1)
    assert "Put back last.keras" in done.out
    assert (on_local.outputs / "last.keras").read_bytes() == KERAS


def test_an_index_that_arrives_before_its_data_is_not_fetched_or_resumed(on_ssh, host):
    on_ssh.configure(run="echo ${CLOUDTRAIN_CHECKPOINT##*/}")("up")
    there = work_folder(host) / "outputs"
    there.mkdir(exist_ok=True)
    for file in [*SAMPLES.glob("tf2/ckpt-2.*"), SAMPLES / "tf2/ckpt-3.index"]:
        shutil.copy(file, there)
    on_ssh("fetch")
    assert {path.stem for path in on_ssh.outputs.glob("ckpt-*")} == {"ckpt-2"}
    assert on_ssh("train", "--resume").out == "ckpt-2\n"


def test_outputs_restored_from_before_a_fresh_start_never_win(on_ssh, tmp_path):
    on_ssh("up")
    on_ssh("train", "--", "--steps", "9")
    on_ssh("fetch")
    old = shutil.copytree(on_ssh.outputs, tmp_path / "old")
    on_ssh("train", "--fresh", "--", "--steps", "2")
    shutil.rmtree(on_ssh.outputs)
    shutil.copytree(old, on_ssh.outputs)
    done = on_ssh("train", "--resume")
    assert "starting at step 2" in done.out and "another line of training" in done.err
    on_ssh("down")
    assert on_ssh.steps() == [1, 2, 3]
    assert list(on_ssh.outputs.glob("_cloudtrain/set-aside/*/step-9.keras"))


def test_a_backup_from_before_a_fresh_start_is_set_aside(on_aws, rig):
    on_aws("up", "--yes")
    on_aws("train")
    wait_for_backup(rig, lambda run: run.state == "succeeded")
    rig.fail("PutObject", "AccessDenied", when=lambda call: call["Caller"] != "admin")
    on_aws("train", "--fresh", "--", "--steps", "1")
    rig.client("ec2").terminate_instances(InstanceIds=[instance(rig).id])
    on_aws("down")
    assert on_aws.steps() == []
    assert len(list(on_aws.outputs.glob("_cloudtrain/set-aside/*/step-*.keras"))) == 3


def test_an_overwritten_checkpoint_is_kept_when_nothing_shows_that_it_was_built_on(on_local):
    on_local.configure(run="echo $RANDOM$RANDOM > outputs/state", checkpoints="state")("run")
    first = (on_local.outputs / "state").read_text()
    assert "has no step" in on_local("run").err
    assert [path.read_text() for path in on_local.outputs.glob("*/set-aside/*/state")] == [first]


def test_a_job_that_empties_its_outputs_does_not_take_what_was_set_aside(on_local):
    on_local("up")
    on_local("train")
    on_local.configure(run='rm -r "$CLOUDTRAIN_OUTPUT_DIR"')("train", "--fresh")
    assert len(list(on_local.outputs.glob("_cloudtrain/set-aside/*/step-*.keras"))) == 3
