"""Seeded random trees through the transfer engine, and random damage to what it decodes."""

import contextlib
import io
import os
import random
import shutil
import zipfile

import pytest
import zstandard

from cloudtrain.agent import rpc
from cloudtrain.basics import encoding
from cloudtrain.errors import CloudtrainError, explained
from cloudtrain.records.runs import Run
from cloudtrain.transfer import cutting
from cloudtrain.transfer.bucket import Bucket, Snapshot
from cloudtrain.transfer.engine import send
from cloudtrain.transfer.harvest import Harvest
from cloudtrain.transfer.manifest import PIECE_SIZE
from cloudtrain.transfer.staging import Staging
from cloudtrain.transfer.tree import Tree
from cloudtrain.transfer.walk import walk
from tests.client import snapshot, work_folder

LETTERS = ["a", "b", "A", " ", "-", "'", '"', "$", "\\", "\n", "中", "😀", "\udcfe", "*", "."]
SIZES = [0, 0, 1, 100, 5000, 70_000, 70_000, PIECE_SIZE, PIECE_SIZE + 1]


def change(folder, chance, times):
    for _ in range(times):
        parts = ("x" + "".join(chance.choices(LETTERS, k=chance.randint(0, 1))) for _ in "abc")
        path = folder.joinpath(*list(parts)[: chance.randint(1, 3)])
        for parent in reversed(path.parents):
            if parent.is_file():
                parent.unlink()
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        kind, size = chance.random(), chance.choice(SIZES)
        if kind < 0.1:
            path.mkdir()
        elif kind < 0.85:
            path.write_bytes(chance.randbytes(size) if kind < 0.6 else bytes(size))
            path.chmod(chance.choice([0o644, 0o755]))


def tree(folder):
    folder.mkdir(exist_ok=True)
    staging = Staging(folder.with_suffix(".staging"), durable=False)
    return Tree(folder, "outputs", folder.with_suffix(".index"), staging)


def test_any_tree_goes_up_changes_and_comes_home_byte_for_byte(api, on_ssh, host):
    source = on_ssh.folder / "tree"
    for seed in range(12):
        change(source, random.Random(seed), 25)
        api.up()
        assert snapshot(work_folder(host) / "tree") == snapshot(source), seed
        shutil.copytree(work_folder(host) / "tree", work_folder(host) / "outputs" / str(seed))
        api.fetch()
        assert snapshot(on_ssh.outputs / str(seed)) == snapshot(source), seed
    assert not (work_folder(host) / "outputs/_cloudtrain/set-aside").exists()


def test_any_tree_passes_through_the_bucket_and_nothing_is_sent_twice(rig, tmp_path):
    s3, source, run = rig.client("s3"), tree(tmp_path / "source"), Run("id", "true", "running", 0)
    s3.create_bucket(Bucket="backup")

    def back_up():
        bucket, before = Bucket(s3, "backup"), len(rig.calls)
        files = source.describe(walk(source.root))
        assert not send(files, source, bucket)
        bucket.commit(Snapshot(run, Harvest(files)), 1, lambda: 1)
        return sum(call.action == "PutObject" for call in rig.calls[before:])

    for seed in range(6):
        change(source.root, random.Random(seed), 25)
        back_up()
        assert back_up() == 1  # the snapshot
        bucket, target = Bucket(s3, "backup"), tree(tmp_path / f"target{seed}")
        assert not send(bucket.latest.harvest.files, bucket, target)
        target.commit([], {}, [])
        assert snapshot(target.root) == snapshot(source.root), seed
    stored = {item["Key"] for item in s3.list_objects_v2(Bucket="backup")["Contents"]}
    assert {key for key in stored if key.startswith("packs/")} == bucket.latest.packs.keys()


def damaged(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data) or 1)
        noise = chance.choice([chance.randbytes(1), b"\xff" * 8, b"../", b"/", b"\0", b""])
        data[at : at + chance.choice([0, len(noise), len(noise), 5])] = noise
    return bytes(data)


def test_the_pieces_of_a_damaged_zip_still_make_up_the_file(tmp_path):
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        for name in "ab":
            archive.writestr(name, bytes(150_000))
    data, file = whole.getvalue(), tmp_path / "file"
    assert cutting.lengths(whole, len(data)).count(150_000) == 2
    for seed in range(1000):
        file.write_bytes(data[:-120] + damaged(data[-120:], random.Random(seed)))
        with file.open("rb") as stream:
            lengths = cutting.lengths(stream, size := file.stat().st_size)
        assert sum(lengths) == size and min(lengths) > 0, seed


def test_damaged_floats_are_refused_or_left_to_the_hash():
    noise = random.Random(0).randbytes(20_001)
    floats = bytes(byte % 4 if at % 4 == 3 else byte for at, byte in enumerate(noise))
    packed = encoding.pack([floats])
    assert encoding.unpack(packed) == [floats] and len(packed) < 0.85 * len(floats)
    inner, refused = zstandard.decompress(packed), 0
    for seed in range(2000):
        try:
            encoding.unpack(
                zstandard.compress(damaged(inner[:30], random.Random(seed)) + inner[30:])
            )
        except ValueError:
            refused += 1
    assert refused > 1000


@pytest.mark.parametrize("tries", [1500, pytest.param(400_000, marks=pytest.mark.slow)])
@pytest.mark.timeout(3600)
def test_a_damaged_answer_is_refused_or_harmless(tmp_path, tries):
    source, box = tree(tmp_path / "source"), tmp_path / "box"
    for name in ("aaaa/bbbb", "cccc", "dddd/eeee/ffff"):
        (source.root / name).parent.mkdir(parents=True, exist_ok=True)
        (source.root / name).write_text(name * 9)
    files = source.describe(walk(source.root))
    frame, contents = rpc.frame((0, Harvest(files))), set(snapshot(source.root).values())
    good = {content for content, _ in contents} | {b""}

    class Lying:
        def read(self, batch):
            blocks = source.read(batch)
            return [damaged(b, chance) if chance.random() < 0.2 else b for b in blocks]

    accepted = 0
    for seed in range(tries):
        chance = random.Random(seed)
        if seed % 3:  # behind the compression, where the damage is not caught at once
            inner = zstandard.compress(damaged(zstandard.decompress(frame[4:]), chance))
            data = len(inner).to_bytes(4) + inner
        else:
            data = damaged(frame, chance)
        try:
            harvest = rpc.result(rpc.read_frame(io.BytesIO(data).read), Harvest)
        except (EOFError, ValueError, CloudtrainError):
            continue
        box.mkdir()
        target = tree(box / "target")
        with contextlib.suppress(CloudtrainError), explained():
            origins = {path: path if path in files else "cccc" for path in harvest.files}
            target.commit(list(send(harvest.files, Lying(), target, origins=origins)), {}, [])
            accepted += 1
        assert set(os.listdir(box)) <= {"target", "target.staging", "target.index"}, seed
        assert {file[0] for file in snapshot(target.root).values() if file} <= good, seed
        shutil.rmtree(box)
    assert accepted and set(os.listdir(tmp_path)) == {"source"}
