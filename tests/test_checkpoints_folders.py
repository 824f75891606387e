"""Distributed PyTorch, Orbax and Paddle; the make_*.py scripts in tests/samples made the files."""

import json
import os
import shutil

import pytest

from cloudtrain.checkpoints import newest, ocdbt, superseded, survey, zarr
from cloudtrain.checkpoints.interface import BrokenError
from tests.client import work_folder
from tests.real_frameworks import framework_python
from tests.test_checkpoints import SAMPLES, flip, only, paths, place

SHARDED, TRAINER = "distributed/sharded", "distributed/trainer/checkpoint-2"
MANAGER = "orbax/manager/1200"


def put(sample, outputs, name):
    return shutil.copytree(SAMPLES / sample, outputs / name, dirs_exist_ok=True)


def files_in(folder):
    return sorted(file for file in folder.rglob("*") if file.is_file())


def holds_orbax_arrays(file):
    return file.parent.parent.name == "ocdbt.process_0" and file.stat().st_size > 1024


def is_read_on_resume(file):
    """Orbax leaves each process's own tree behind, after it has merged them."""
    is_leftover = "ocdbt.process_0" in file.parts and not holds_orbax_arrays(file)
    return not (is_leftover or file.name == "commit_success.txt")


@pytest.mark.parametrize(
    ("sample", "name", "kind", "step", "verified"),
    [
        (SHARDED, "saved", "pytorch-distributed", 1200, True),
        (SHARDED, ".", "pytorch-distributed", 1200, True),
        (SHARDED, "checkpoint-3", "pytorch-distributed", 1200, True),
        ("distributed/stepless", "run/step-40", "pytorch-distributed", 40, True),
        ("distributed/by-rank", "saved", "pytorch-distributed", 7, False),
        ("distributed/safetensors", "step-4", "pytorch-distributed", 4, False),
        (TRAINER, "checkpoint-2", "huggingface", 2, True),
        (MANAGER, "run/3", "orbax", 1200, True),
        ("orbax/plain", "state", "orbax", 1200, True),
        ("orbax/zarr3", "run/checkpoint_40", "orbax", 40, True),
        ("orbax/unpacked", "state", "orbax", 1200, False),
    ],
)
def test_a_real_folder_is_one_usable_checkpoint(tmp_path, sample, name, kind, step, verified):
    put(sample, tmp_path, name)
    found = only(tmp_path)
    assert (found.path, found.format, found.step, found.verified) == (name, kind, step, verified)
    assert newest([found]) == found
    assert sorted(tmp_path / file for file in found.files) == files_in(tmp_path)


@pytest.mark.parametrize(
    "sample", [SHARDED, "distributed/by-rank", TRAINER, MANAGER, "orbax/plain"]
)
def test_a_missing_file_is_noticed(tmp_path, sample):
    optional = ("config.json", "generation_config.json", "_sharding", "process_0")
    for file in filter(is_read_on_resume, files_in(put(sample, tmp_path, "checkpoint-2"))):
        if file.name not in optional:
            data = file.read_bytes()
            file.unlink()
            assert "missing" in only(tmp_path).problem, file
            file.write_bytes(data)


@pytest.mark.parametrize(
    ("sample", "part"), [(SHARDED, "__1_0.distcp"), (TRAINER, "rng_state_1.pth")]
)
def test_a_checkpoint_counts_once_the_last_ranks_part_has_come(tmp_path, sample, part):
    outputs, cache = tmp_path / "outputs", tmp_path / "cache"
    put(sample, outputs, "checkpoint-1")
    (put(sample, outputs, "checkpoint-2") / part).unlink()
    found = survey(outputs, cache=cache)
    assert newest(found).path == "checkpoint-1"
    assert [each.problem for each in found if each.problem] == [f"{part} is missing"]
    put(sample, outputs, "checkpoint-2")
    assert newest(survey(outputs, cache=cache)).path == "checkpoint-2"


def test_changed_bytes_in_a_ranks_tensor(tmp_path):
    file = put(SHARDED, tmp_path, "saved") / "__1_0.distcp"
    flip(file, file.read_bytes().index(b"\0\0\x80\x40\0\0\xa0\x40"))  # 4.0 and 5.0
    assert only(tmp_path).problem == "__1_0.distcp is damaged"


def test_what_lies_beside_the_shards_belongs_to_them(tmp_path):
    folder = put("distributed/stepless", tmp_path, "last.ckpt")
    meta = place("pytorch/lightning/last.ckpt", folder, "meta.pt")
    assert (only(tmp_path).step, len(only(tmp_path).files)) == (6, 4)
    os.truncate(meta, 900)
    assert only(tmp_path).problem == "meta.pt is cut short"


def test_the_trainers_fsdp_shards_are_checked(tmp_path):
    shards = put(SHARDED, put(TRAINER, tmp_path, "checkpoint-2"), "pytorch_model_fsdp_0")
    assert only(tmp_path).problem is None
    (shards / "__1_0.distcp").unlink()
    assert only(tmp_path).problem == "__1_0.distcp is missing"


@pytest.mark.parametrize(("sample", "part"), [(SHARDED, ".metadata"), ("orbax/plain", "_METADATA")])
def test_saves_inside_a_matching_folder_are_checked(tmp_path, sample, part):
    put(sample, tmp_path, "step-5/model")
    optimizer = put(sample, tmp_path, "step-5/optimizer")
    assert only(tmp_path, pattern="step-*/").problem is None
    (optimizer / part).unlink()
    assert only(tmp_path, pattern="step-*/").problem == f"{part} is missing"


def test_another_programs_metadata_hides_nothing(tmp_path):
    place("trained.keras", tmp_path, "run/model.keras")
    (tmp_path / "run/.metadata").write_text("author: me")
    assert paths(survey(tmp_path)) == ["run/model.keras"]


@pytest.mark.parametrize("suffix", [".orbax-checkpoint-tmp", ".orbax-checkpoint-tmp-17"])
@pytest.mark.parametrize("pattern", [None, "*/"])
def test_orbaxs_save_in_progress_is_left_out(tmp_path, suffix, pattern):
    put(MANAGER, tmp_path, "1200")
    put(MANAGER, tmp_path, f"1300{suffix}")
    put("orbax/plain", tmp_path, f"1400{suffix}/state")
    assert paths(survey(tmp_path, pattern=pattern)) == ["1200"]


def test_an_orbax_save_that_was_never_committed(tmp_path):
    file = put(MANAGER, tmp_path, "1200") / "_CHECKPOINT_METADATA"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"commit_timestamp_nsecs": None}))
    assert only(tmp_path).problem == "it was not written to the end"


def test_every_byte_of_orbaxs_tree_is_under_a_checksum(tmp_path):
    folder = put("orbax/plain", tmp_path, "state")
    for file in [folder / "manifest.ocdbt", *(folder / "d").iterdir()]:
        for position in range(file.stat().st_size):
            flip(file, position)
            assert only(tmp_path).problem, (file, position)
            flip(file, position)


def store(sample):
    folder = SAMPLES / sample
    return ocdbt.Store({file.relative_to(folder).as_posix(): file for file in files_in(folder)}, "")


def test_a_tree_of_several_levels_gives_every_key():
    assert store("orbax/deep").values == {
        f"layer{generation}.{n}/0": b"x" * n if n <= 8 else None
        for generation in range(2)
        for n in range(20)
    }


@pytest.mark.parametrize(("sample", "chunk"), [("plain", "weights/1"), ("zarr3", "weights/c/1")])
def test_an_array_without_another_processs_chunk(sample, chunk):
    values = store(f"orbax/{sample}").values
    del values[chunk]
    with pytest.raises(BrokenError, match="a part of the array 'weights' is missing"):
        zarr.require_chunks(values, "weights", zarr.arrays(values)["weights"])


def test_orbax_without_ocdbt_needs_every_chunk(tmp_path):
    (put("orbax/unpacked", tmp_path, "state") / "weights/1").unlink()
    assert only(tmp_path).problem == "a part of the array 'weights' is missing"


@pytest.mark.parametrize(("sample", "step", "files"), [("trained", 1200, 3), ("nested", 70, 1)])
def test_paddles_files_are_one_checkpoint(tmp_path, sample, step, files):
    place(f"paddle/{sample}", tmp_path, "net")
    found = newest([only(tmp_path)])
    assert (found.path, found.format, found.step, found.verified) == ("net", "paddle", step, True)
    assert len(found.files) == files


def test_the_folder_of_paddles_fit(tmp_path):
    found = survey(put("paddle/fit", tmp_path, "."))
    assert (newest(found).path, paths(superseded(found))) == ("1", ["0"])
    assert [each.path for each in found if not each.resumable] == ["final"]


@pytest.mark.parametrize("name", ["epoch_{}", "iter_{}/model"])
def test_a_paddle_save_that_lacks_a_file_of_the_one_before(tmp_path, name):
    for count in (9, 10):
        last = place("paddle/fit/0", tmp_path, name.format(count))
    os.remove(f"{last}.pdopt")
    found = survey(tmp_path)
    assert found[0].problem == f"{last.name}.pdopt is missing"
    assert newest(found).path == name.format(9)


def test_paddles_optimizer_alone_is_no_checkpoint(tmp_path):
    place("paddle/trained.pdopt", tmp_path, "adam.pdopt")
    assert survey(tmp_path) == []


ORBAX_SCRIPT = """
import os, jax, numpy, orbax.checkpoint as ocp
state = {
    "zeros": jax.numpy.zeros((600, 600), "bfloat16"), "noise": numpy.random.rand(1000),
    "key": jax.random.key(0), "rate": 0.1, "nothing": None, "layers": [{}, {"a/b": numpy.ones(2)}],
}
with ocp.CheckpointManager(os.environ["CLOUDTRAIN_OUTPUT_DIR"]) as manager:
    if last := manager.latest_step():
        manager.restore(last, args=ocp.args.StandardRestore(state))
    print("after", last)
    for step in (1, 2):
        manager.save((last or 0) + step, args=ocp.args.StandardSave(state))
"""


@pytest.mark.slow
def test_orbaxs_manager_finds_the_last_complete_step_by_itself(on_ssh, host):
    python = framework_python("jax==0.10.2", "orbax-checkpoint==0.12.13")
    on_ssh.write("train.py", ORBAX_SCRIPT)
    on_ssh.configure(run="python train.py", python=str(python))("up")
    on_ssh("train")
    largest = max(files_in(work_folder(host) / "outputs/2"), key=os.path.getsize)
    os.truncate(largest, 2000)
    assert "after 1\n" in on_ssh("train", "--resume").out
    listed = [(each["path"], each["state"]) for each in on_ssh.json("checkpoints")]
    assert listed == [("3", "complete"), ("2", "complete"), ("1", "complete")]
