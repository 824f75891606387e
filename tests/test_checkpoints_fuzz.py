"""Seeded damage to every format: a cut is never complete, and nothing upsets a survey."""

import itertools
import json
import os
import random
import shutil
import struct
import time
import tracemalloc
import zipfile
from contextlib import contextmanager

import pytest
import zstandard

from cloudtrain.checkpoints import bundle, bundle_index, newest, ocdbt, survey
from tests.test_checkpoints import SAMPLES, only, place
from tests.test_checkpoints_folders import holds_orbax_arrays, is_read_on_resume
from tests.test_checkpoints_pytorch import put

# Globs under the samples, each for the files of one checkpoint.
CHECKPOINTS = [
    "trained.keras",
    "trained.h5",
    "newer-layout.weights.h5",
    "shards/*",
    "backup/*",
    "mixed/*",
    "tf1/model*",
    "pytorch/trained.pt",
    "pytorch/protocol5.pt",
    "pytorch/legacy.pt",
    "pytorch/no-crc.pt",
    "pytorch/script.pt",
    "pytorch/lightning/last.ckpt",
    "pytorch/trained.safetensors",
    "pytorch/shards/model*",
    "pytorch/trainer/checkpoint-2/*",
    "pytorch/adapter/checkpoint-2/*",
    "pytorch/only-model/checkpoint-2/*",
    "distributed/trainer/checkpoint-2/*",
    "distributed/sharded/*",
    "distributed/by-rank/*",
    "distributed/safetensors/*",
    "orbax/plain/**/*",
    "orbax/zarr3/**/*",
    "orbax/manager/1200/**/*",
    "paddle/trained.*",
    "paddle/nested.*",
]
EXTREMES = [0, 1, 0x7F, 0xFF, 0xFFFF, 2**26, 2**31 - 1, 2**32 - 1, 2**40, 2**63 - 1, 2**64 - 1]
ODD_JSON = [None, True, -1, 2**70, 1.5, "", "../x", "/x", "\0", "\ud800", "9" * 5000, [], [[]], {}]


def lay_out(glob, outputs):
    sources = sorted(file for file in SAMPLES.glob(glob) if file.is_file())
    above = sources[0].parent.parent
    files = [outputs / source.relative_to(above) for source in sources]
    for source, file in zip(sources, files, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, file)
    return files


@pytest.mark.parametrize("glob", CHECKPOINTS)
@pytest.mark.parametrize("every", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_cut_is_never_usable(tmp_path, glob, every):
    rng = random.Random(glob)
    for file in lay_out(glob, tmp_path):
        if file.suffix == ".meta":  # optional, and with no mark at its end
            continue
        if not is_read_on_resume(file):
            continue
        data = file.read_bytes()
        size = len(data.rstrip() if file.suffix == ".json" else data)
        if holds_orbax_arrays(file):  # behind them lies a node of the writer's own tree
            size = data.rindex(ocdbt.NODE_MAGIC) if ocdbt.NODE_MAGIC in data else size
        lengths = {*range(40), *range(size - 30, size), *rng.choices(range(size), k=30)}
        for length in reversed(range(size)):
            if every or length in lengths:
                os.truncate(file, length)
                assert only(tmp_path).problem, (file.name, length)
        file.write_bytes(data)
    assert newest(survey(tmp_path))


@pytest.mark.parametrize("sample", ["trained.pt", "legacy.pt"])
def test_a_cut_torch_file_does_not_pass_as_an_unknown_format(tmp_path, sample):
    file = put(sample, tmp_path, "state-1.dat")
    for length in reversed(range(600)):
        os.truncate(file, length)
        assert only(tmp_path, pattern="state-*").problem, length


def test_a_cut_just_behind_an_archive_inside(tmp_path):
    inner = (SAMPLES / "untrained.keras").read_bytes()
    file = place("trained.keras", tmp_path)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("assets/teacher.keras", inner)
    os.truncate(file, file.read_bytes().index(inner) + len(inner))
    assert only(tmp_path).problem


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        # Headers and directories lie at the ends.
        near = min(len(data), int(rng.expovariate(1 / 100)))
        at = rng.choice([near, len(data) - near, rng.randint(0, len(data))])
        size, other = rng.choice([1, 2, 4, 8, 64]), rng.randint(0, len(data))
        match rng.randrange(7):
            case 0 | 1:
                data[at : at + 1] = rng.randbytes(1)
            case 2 | 3:
                data[at : at + size] = rng.choice(EXTREMES).to_bytes(64, "little")[:size]
            case 4:
                data[at : at + size] = data[other : other + size]
            case 5:
                del data[at : at + size]
            case 6:
                data[at:at] = data[other : other + size] * rng.choice([1, 1, 100])
    return bytes(data)


def mutate_value(value, rng):
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.15:
        return rng.choice(ODD_JSON)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = mutate_value(value[key], rng)
    return value


def damage(file, rng):
    """Half of the time keep the wrapping valid, so that the readers behind it are reached."""
    data = file.read_bytes()
    if rng.random() < 0.5:
        file.write_bytes(mutate(data, rng))
    elif data.startswith(b"PK") and file.suffix != ".distcp":
        with zipfile.ZipFile(file) as archive:
            members = {
                info.filename: archive.read(info) if info.CRC else b""
                for info in archive.infolist()
            }
        name = rng.choice([name for name in members if name.endswith(("data.pkl", ".h5"))])
        members[name] = mutate(members[name], rng)
        with zipfile.ZipFile(file, "w") as archive:
            for name, member in members.items():
                archive.writestr(name, member)
    elif data.startswith((ocdbt.MANIFEST_MAGIC, ocdbt.NODE_MAGIC)):
        body = mutate(ocdbt.decompress(data[14:-4], file.name), rng)
        body = body if data.startswith(ocdbt.MANIFEST_MAGIC) else zstandard.compress(body)
        packed = data.startswith(ocdbt.NODE_MAGIC)
        head = data[:4] + struct.pack("<Q2B", len(body) + 18, 0, packed)
        file.write_bytes((head + body + bytes(4)).ljust(len(data), b"\0"))
    elif file.suffix == ".json" or data.startswith(b'{"'):
        file.write_text(json.dumps(mutate_value(json.loads(data), rng)))
    elif file.suffix == ".safetensors":
        end = 8 + int.from_bytes(data[:8], "little")
        header = json.dumps(mutate_value(json.loads(data[8:end]), rng)).encode()
        file.write_bytes(struct.pack("<Q", len(header)) + header + data[end:])
    else:
        file.write_bytes(mutate(data, rng))


@contextmanager
def within(megabytes, seconds):
    started = time.process_time()
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes << 20
    finally:
        tracemalloc.stop()
    assert time.process_time() - started < seconds


class AnyChecksum:
    def __eq__(self, other):
        return True


def fuzz(tmp_path, monkeypatch, seeds):
    # Else the CRCs would stop nearly every mutation.
    for module, name in ((bundle, "masked"), (bundle_index, "masked_crc32c"), (ocdbt, "crc32c")):
        monkeypatch.setattr(module, name, lambda data: AnyChecksum())
    laid_out = [
        (tmp_path / str(n), lay_out(g, tmp_path / str(n))) for n, g in enumerate(CHECKPOINTS)
    ]
    survey(tmp_path)  # imports what the readers need
    for seed in seeds:
        rng = random.Random(seed)
        outputs, files = rng.choice(laid_out)
        file = rng.choice(files)
        original = file.read_bytes()
        damage(file, rng)
        try:
            with within(megabytes=4, seconds=2):
                found = survey(outputs, pattern=rng.choice([None, None, "*/*"]))
            for checkpoint in found:
                assert {outputs / name for name in checkpoint.files} <= set(files)
                assert checkpoint.step is None or 0 <= checkpoint.step < 2**64
                assert len((checkpoint.problem or "").encode()) < 1000
                assert "can't be read" not in (checkpoint.problem or "")
        except BaseException as error:
            error.add_note(f"seed {seed}, {file}")
            raise
        file.write_bytes(original)
    print(f"last seed: {seed}")


def test_fuzz_briefly(tmp_path, monkeypatch):
    fuzz(tmp_path, monkeypatch, range(500))


@pytest.mark.slow
def test_fuzz_for_three_minutes(tmp_path, monkeypatch):
    end = time.monotonic() + 180
    seeds = itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(500))
    fuzz(tmp_path, monkeypatch, seeds)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_zip_bomb(tmp_path, method):
    with (
        zipfile.ZipFile(put("trained.pt", tmp_path), "a", method) as archive,
        archive.open("trained/bomb", "w") as member,
    ):
        for _ in range(90):
            member.write(bytes(1 << 20))
    with within(megabytes=4, seconds=2):
        found = only(tmp_path)
    assert found.problem or not found.verified


def test_zip_members_that_overlap(tmp_path):
    with zipfile.ZipFile(put("trained.pt", tmp_path), "a") as archive:
        archive.writestr("trained/large", bytes(1 << 20))
        archive.filelist += archive.filelist[-1:] * 2000
    with within(megabytes=4, seconds=2):
        assert only(tmp_path).problem


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("model.safetensors", struct.pack("<Q", 2**30), b""),
        ("model.safetensors", struct.pack("<Q", 60 << 20), b""),
        ("model.safetensors.index.json", b"{", b""),
        ("model.keras", b"PK\3\4", struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 1, 1, 2**30, 0, 0)),
    ],
)
def test_a_huge_declared_length_in_a_huge_file(tmp_path, name, start, end):
    with (tmp_path / name).open("wb") as file:
        file.write(start)
        file.truncate(2**30 + 100)  # sparse
        file.seek(0, os.SEEK_END)
        file.write(end)
    with within(megabytes=4, seconds=2):
        assert only(tmp_path).problem


def test_json_nested_without_end(tmp_path):
    for file in lay_out("backup/*", tmp_path) + lay_out("shards/*", tmp_path):
        if file.suffix == ".json":
            file.write_text('{"a":' * 100_000)
    assert all(checkpoint.problem for checkpoint in survey(tmp_path))


def test_a_large_array_inside_the_pickle_is_stepped_over(tmp_path):
    array = b"B" + struct.pack("<I", 20 << 20) + bytes(20 << 20)
    with zipfile.ZipFile(tmp_path / "last.pt", "w") as archive:
        archive.writestr("last/data.pkl", b"\x80\x04}(\x8c\x01a" + array + b"\x8c\x04stepK\x07u.")
    with within(megabytes=4, seconds=2):
        assert newest(survey(tmp_path)).step == 7
