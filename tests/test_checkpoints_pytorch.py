"""PyTorch, Lightning, safetensors and the Trainer; tests/samples/make_pytorch.py made the files."""

import argparse
import collections
import json
import os
import pickle
import random
import shutil
import zipfile
import zlib

import pytest

from cloudtrain.checkpoints import crc, newest, pickle_outline, point_to, superseded, survey
from cloudtrain.checkpoints.binary import Reader
from tests.test_checkpoints import SAMPLES, flip, only, paths

TORCH = SAMPLES / "pytorch"
TRAINER = "trainer/checkpoint-2"


def put(sample, outputs, name=None):
    source, target = TORCH / sample, outputs / (name or os.path.basename(sample))
    target.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)
    return target


def put_trainer(outputs, step):
    folder = put(TRAINER, outputs, f"checkpoint-{step}")
    state = folder / "trainer_state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"global_step": step}))
    return folder


def rezip(file, leave_out=(), compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name in (name for name in members if name not in leave_out):
            archive.writestr(name, members[name])


@pytest.mark.parametrize(
    ("sample", "name", "kind", "step", "verified"),
    [
        ("trained.pt", "net.pt", "pytorch", 1200, True),
        ("trained.pt", "a/模型 b/NET.PTH", "pytorch", 1200, True),
        ("trained.pt", "checkpoint.pth.tar", "pytorch", 1200, True),
        ("trained.pt", "state-3.bin", "pytorch", 1200, True),
        ("protocol5.pt", "net.pt", "pytorch", 1200, True),
        ("nested.pt", "net.pt", "pytorch", 70000, True),
        ("weights.pt", "pytorch_model.bin", "pytorch", None, True),
        ("weights.pt", "epoch_7.pt", "pytorch", 7, True),
        ("tensor.pt", "ckpt-7.pt", "pytorch", 7, True),
        ("module.pt", "net.pt", "pytorch", None, True),
        ("script.pt", "net.pt", "pytorch", None, True),
        ("legacy.pt", "net.pt", "pytorch", 1200, False),
        ("no-crc.pt", "net.pt", "pytorch", 1200, False),
        ("lightning/last.ckpt", "last.ckpt", "pytorch", 6, True),
        ("weights.safetensors", "step-9.safetensors", "safetensors", 9, True),
        ("trained.safetensors", "net.safetensors", "safetensors", 1200, True),
        (TRAINER, "checkpoint-2", "huggingface", 2, True),
        (TRAINER, "last-checkpoint", "huggingface", 2, True),
        ("adapter/checkpoint-2", "run/checkpoint-2", "huggingface", 2, True),
        ("only-model/checkpoint-2", "checkpoint-2", "huggingface", 2, True),
    ],
)
def test_real_files_are_usable_and_give_their_step(tmp_path, sample, name, kind, step, verified):
    put(sample, tmp_path, name)
    found = only(tmp_path)
    assert (found.path, found.format, found.step, found.verified) == (name, kind, step, verified)
    assert newest([found]) == found
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert {tmp_path / file for file in found.files} == set(files)
    assert found.size == sum(file.stat().st_size for file in files)


def test_a_torch_file_that_passes_has_its_contents_intact(tmp_path):
    def contents():
        with zipfile.ZipFile(file) as archive:
            return [file.read_bytes().find(data) for data in members], archive.namelist()

    file = put("trained.pt", tmp_path)
    with zipfile.ZipFile(file) as archive:
        members = [archive.read(name) for name in archive.namelist()]
    original = contents()
    for position in range(file.stat().st_size):
        flip(file, position)
        assert not newest(survey(tmp_path)) or contents() == original, position
        flip(file, position)


def test_a_torch_save_that_ended_in_an_exception(tmp_path):
    put("unpicklable.pt", tmp_path)
    rezip(put("trained.pt", tmp_path), leave_out={"trained/data/7"})  # Ctrl-C between tensors
    assert ["not written to the end" in c.problem for c in survey(tmp_path)] == [True, True]


def test_a_torch_file_that_someone_compressed(tmp_path):
    rezip(put("trained.pt", tmp_path), compression=zipfile.ZIP_DEFLATED)
    assert newest(survey(tmp_path)).verified


@pytest.mark.parametrize("name", ["net.pt", "last.ckpt", "epoch_3.pth"])
@pytest.mark.parametrize("data", [b"", bytes(4096)], ids=["empty", "zeros"])
def test_a_torch_file_that_never_reached_the_disk(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert only(tmp_path).problem


def test_what_is_no_checkpoint(tmp_path):
    noise = random.Random(0).randbytes(5000)
    arguments = (TORCH / "trainer/training_args.bin").read_bytes()
    files = {
        "training_args.bin": arguments,
        "cut/training_args.bin": arguments[:900],
        "args.pt": arguments,
        "data.bin": noise,
        "model.bin": noise,
        "tokens_0001.bin": noise,
        "tokens_0002.bin": b"",
        "tokens_0003.bin": bytes(5000),
        "train-00001-of-00002.bin": noise,
        "site.pth": b"../lib\n",
        "model.pth": b"import models\n",
        "empty.pth": b"",
        "scores_5.pt": (TORCH / "tensor.pt").read_bytes(),
        "list.pt": pickle.dumps([1, 2]),
        "step-9.pt.tmp": b"",
        "checkpoint-9/notes.txt": b"hello",
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    for name, member in {"arrays-1.bin": "a.npy", "package.pt": "p/.data/extern_modules"}.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(member, noise)
    put(TRAINER, tmp_path, "tmp-checkpoint-2")
    assert survey(tmp_path) == []


@pytest.mark.parametrize(
    ("resumable", "results"),
    [
        ("last.pt", "best.pt"),
        ("last.ckpt epoch=1-step=1000.ckpt epoch=0-step=900.ckpt", "best-epoch=2.ckpt final.ckpt"),
        ("checkpoint.pth.tar", "model_best.pth.tar"),
        ("step-1000.pt step-900.pt", "model.pt pytorch_model.bin"),
    ],
)
def test_results_are_not_places_to_resume(tmp_path, resumable, results):
    for name in f"{resumable} {results}".split():
        put("weights.pt", tmp_path, name)
    assert paths(c for c in survey(tmp_path) if c.resumable) == resumable.split()


def test_an_optimizer_saved_apart_is_not_where_to_resume(tmp_path):
    for name in ("model_1.pt", "optimizer_1.pt", "optimizer_2.pt"):
        put("weights.pt", tmp_path, name)
    assert newest(survey(tmp_path)).path == "model_1.pt"


@pytest.mark.parametrize("protocol", range(1, 6))
def test_the_outline_of_a_pickle(protocol):
    loop = []
    loop.append((loop,))
    saved = collections.OrderedDict(
        {f"key {n}": (n, -n, 1.5, None, {n}, 1 << 70) for n in range(3000)},
        array=bytes(200_000),
        loop=loop[0],
        options=argparse.Namespace(step=5),
        step=70000,
    )
    data = pickle.dumps(saved, protocol)
    reader = Reader.of(data + b"next", "pickle")
    value = pickle_outline.read(reader).value
    assert (value["step"], value["options"], value["key 300"][:2]) == (
        70000,
        {"step": 5},
        (300, -300),
    )
    assert reader.position == len(data)


def test_crcs_equal_zlibs(tmp_path):
    rng = random.Random(0)
    data = rng.randbytes(600_000)
    (tmp_path / "file").write_bytes(data)
    for _ in range(20):
        sizes = rng.choices([0, 1, 50, 400_000], k=rng.randrange(6))
        spans = [crc.Span(rng.randrange(1000), size) for size in sizes]
        expected = [zlib.crc32(data[start:][:size]) for start, size in spans]
        assert crc.crc32(tmp_path / "file", spans) == expected


def test_safetensors_with_bytes_to_spare(tmp_path):
    with put("weights.safetensors", tmp_path).open("ab") as file:
        file.write(b"\0")
    assert "damaged" in only(tmp_path).problem


@pytest.mark.parametrize(
    "missing", ["model.safetensors.index.json", "model-00002-of-00002.safetensors"]
)
def test_shards_are_one_checkpoint(tmp_path, missing):
    folder = put("shards", tmp_path)
    found = only(folder)
    assert (found.path, found.step, found.problem) == ("model.safetensors.index.json", None, None)
    assert len(found.files) == 3
    (folder / missing).unlink()
    assert only(folder).problem == f"{missing} is missing"


def test_a_shard_of_another_save(tmp_path):
    folder = put("shards", tmp_path)
    put("weights.safetensors", folder, "model-00002-of-00002.safetensors")
    assert "lacks tensors" in only(folder).problem


def test_pytorch_shards(tmp_path):
    names = [f"pytorch_model-0000{n}-of-00002.bin" for n in (1, 2)]
    shard, _ = (put("weights.pt", tmp_path, name) for name in names)
    index = {"weight_map": dict(zip("ab", names, strict=True))}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    assert (only(tmp_path).format, only(tmp_path).problem) == ("pytorch-shards", None)
    flip(shard, 100)
    assert shard.name in only(tmp_path).problem


@pytest.mark.parametrize("name", ["../x.safetensors", "..\\x.safetensors", "\ud800", "", 7, None])
def test_a_shard_name_that_leads_elsewhere(tmp_path, name):
    outside = put("weights.safetensors", tmp_path, "x.safetensors")
    (tmp_path / "outputs").mkdir()
    index = {"weight_map": {"bias": str(outside) if name is None else name}}
    (tmp_path / "outputs/model.safetensors.index.json").write_text(json.dumps(index))
    found = only(tmp_path / "outputs")
    assert "no file beside it" in found.problem
    assert found.files == ("model.safetensors.index.json",)


def test_the_trainers_final_model_is_a_result(tmp_path):
    outputs = put("trainer", tmp_path)
    put_trainer(outputs, 900)
    put_trainer(outputs, 1000)
    found = survey(outputs)
    assert [(c.path, c.step, c.resumable) for c in found] == [
        ("checkpoint-1000", 1000, True),
        ("checkpoint-900", 900, True),
        ("checkpoint-2", 2, True),
        ("model.safetensors", None, False),
    ]
    assert paths(superseded(found)) == ["checkpoint-900", "checkpoint-2"]


@pytest.mark.parametrize("sample", [TRAINER, "adapter/checkpoint-2", "only-model/checkpoint-2"])
def test_a_trainer_folder_that_lacks_a_file(tmp_path, sample):
    folder = put(sample, tmp_path)
    for name in set(os.listdir(folder)) - {"config.json", "generation_config.json"}:
        (folder / name).unlink()
        found = only(tmp_path)
        assert ("missing" in found.problem, found.step) == (True, 2), name
        put(f"{sample}/{name}", folder)


def test_a_trainer_folder_with_shards_and_a_long_history(tmp_path):
    folder = put(TRAINER, tmp_path)
    (folder / "model.safetensors").unlink()
    shutil.copytree(TORCH / "shards", folder, dirs_exist_ok=True)
    state = folder / "trainer_state.json"
    state.write_text(json.dumps({"log_history": [{"step": 1}] * 50_000}, indent=2) + "\n")
    assert newest(survey(tmp_path)).step == 2
    (folder / "model-00001-of-00002.safetensors").unlink()
    assert "model-00001" in only(tmp_path).problem
    os.truncate(state, state.stat().st_size - 6)
    assert state.name in only(tmp_path).problem


def test_a_trainer_folder_saved_by_rank_is_unverified(tmp_path):
    folder = put(TRAINER, tmp_path)
    (folder / "optimizer.pt").unlink()
    part = put("weights.pt", folder, "global_step2/mp_rank_00_model_states.pt")
    assert not newest(survey(tmp_path)).verified
    os.truncate(part, 900)
    assert part.name in only(tmp_path).problem


def test_a_folder_that_only_has_the_trainers_name(tmp_path):
    put("weights.safetensors", tmp_path, "checkpoint-5/model.safetensors")
    found = only(tmp_path)
    assert (found.path, found.problem, found.verified) == ("checkpoint-5", None, False)
    put_trainer(tmp_path, 4)  # so it was a save that the Trainer did not finish
    assert newest(survey(tmp_path)).path == "checkpoint-4"


def test_a_pattern_frees_a_script_that_imitates_the_trainer(tmp_path):
    (put(TRAINER, tmp_path) / "trainer_state.json").unlink()
    assert not newest(survey(tmp_path))
    assert not newest(survey(tmp_path, pattern="checkpoint-*/")).verified


def test_point_to_removes_the_hollow_folder_that_the_trainer_would_take(tmp_path):
    put_trainer(tmp_path, 2)
    for name in ("checkpoint-4/global_step4", "runs"):
        (tmp_path / name).mkdir(parents=True)
    point_to(tmp_path, only(tmp_path))
    assert sorted(os.listdir(tmp_path)) == ["checkpoint-2", "runs"]


def test_lightnings_epochs_are_one_series_in_each_version(tmp_path):
    first, second = "epoch=0-step=3.ckpt", "epoch=1-step=6.ckpt"
    for version, name in [(9, first), (10, first), (10, second), (10, "last.ckpt")]:
        put(f"lightning/{name}", tmp_path, f"version_{version}/checkpoints/{name}")
    found = survey(tmp_path)
    assert newest(found).path == f"version_10/checkpoints/{second}"
    assert paths(superseded(found)) == [f"version_10/checkpoints/{first}"]
