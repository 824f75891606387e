"""Checks on files that the real libraries wrote; tests/samples/make.py made them."""

import os
import random
import shutil
import subprocess
import sys
import time
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from cloudtrain.checkpoints import newest, point_to, scan, superseded, survey, verdicts
from tests.real_frameworks import tensorflow_python

SAMPLES = Path(__file__).parent / "samples"
TF1 = "tf1/model.ckpt-1200"


def place(sample, outputs, name=None):
    """Copy a sample file, or all files of a bundle, under a new name."""
    source = SAMPLES / sample
    target = outputs / (name or source.name)
    target.parent.mkdir(parents=True, exist_ok=True)
    for file in [source] if source.is_file() else source.parent.glob(f"{source.name}.*"):
        shutil.copyfile(file, f"{target}{file.name.removeprefix(source.name)}")
    return target


def place_stepless(outputs, *names):
    for name in names:
        samples = {".keras": "untrained.keras", ".h5": "untrained.weights.h5"}
        place(samples.get(Path(name).suffix.replace("hdf5", "h5"), "stepless/ckpt"), outputs, name)


def paths(found):
    return [checkpoint.path for checkpoint in found]


def only(outputs, **options):
    (checkpoint,) = survey(outputs, **options)
    return checkpoint


def flip(file, position):
    with file.open("r+b") as opened:
        opened.seek(position)
        byte = opened.read(1)[0]
        opened.seek(position)
        opened.write(bytes([byte ^ 0xFF]))


@pytest.mark.parametrize(
    ("sample", "kind", "step", "files"),
    [
        ("trained.keras", "keras", 7, 1),
        ("untrained.keras", "keras", None, 1),
        ("trained.h5", "hdf5", 7, 1),
        ("trained.weights.h5", "hdf5", 7, 1),
        ("untrained.weights.h5", "hdf5", None, 1),
        ("loss-scaled.weights.h5", "hdf5", 7, 1),
        ("newer-layout.weights.h5", "hdf5", None, 1),
        ("tf2/ckpt-2", "tensorflow", 1000, 2),
        ("mixed/ckpt", "tensorflow", 1100, 2),
        ("optimizer/ckpt", "tensorflow", 7, 2),
        ("stepless/ckpt", "tensorflow", None, 2),
        (TF1, "tensorflow", 1200, 4),
    ],
)
def test_real_files_are_complete_and_give_their_step(tmp_path, sample, kind, step, files):
    name = "a/模型 b/saved" + (Path(sample).suffix if kind != "tensorflow" else "")
    place(sample, tmp_path, name)
    found = only(tmp_path)
    assert (found.path, found.format, found.step, found.problem) == (name, kind, step, None)
    assert found.resumable
    assert len(found.files) == files
    assert all((tmp_path / file).is_file() for file in found.files)


def test_a_keras_file_from_before_the_zip_format(tmp_path):
    place("trained.h5", tmp_path, "model.keras")
    assert newest(survey(tmp_path)).step == 7


@pytest.mark.parametrize(
    ("sample", "suffix"),
    [
        ("trained.keras", ""),
        ("trained.weights.h5", ""),
        ("newer-layout.weights.h5", ""),
        ("mixed/ckpt", ".index"),
        ("mixed/ckpt", ".data-00000-of-00001"),
        (TF1, ".data-00000-of-00002"),
        (TF1, ".data-00001-of-00002"),
    ],
)
def test_a_cut_at_any_length_is_never_complete(tmp_path, sample, suffix):
    file = Path(f"{place(sample, tmp_path)}{suffix}")
    for length in reversed(range(file.stat().st_size)):
        os.truncate(file, length)
        assert file.name in only(tmp_path).problem, length


@pytest.mark.parametrize("sample", ["mixed/ckpt", TF1])
def test_a_bundle_notices_any_flipped_byte(tmp_path, sample):
    place(sample, tmp_path)
    for file in tmp_path.iterdir():
        size = file.stat().st_size
        # The graph has no checksum, and the index's footer is padded with bytes that nothing reads.
        unchecked = {".meta": range(size), ".index": range(size - 44, size - 8)}
        for position in set(range(size)).difference(unchecked.get(file.suffix, ())):
            flip(file, position)
            assert only(tmp_path).problem, (file.name, position)
            flip(file, position)


def test_a_keras_file_that_passes_has_its_contents_intact(tmp_path):
    def contents():
        with zipfile.ZipFile(file) as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    file = place("trained.keras", tmp_path)
    original, size = contents(), file.stat().st_size
    for position in [*range(200), *range(200, size - 300, 13), *range(size - 300, size)]:
        flip(file, position)
        assert only(tmp_path).problem or contents() == original, position
        flip(file, position)


@pytest.mark.parametrize("sample", ["trained.h5", "trained.weights.h5"])
def test_damaged_hdf5_never_raises_or_hangs(tmp_path, sample):
    file = place(sample, tmp_path)
    original, rng = file.read_bytes(), random.Random(0)
    for _ in range(500):
        data = bytearray(original)
        for _ in range(8):
            data[rng.randrange(len(data))] = rng.randrange(256)
        file.write_bytes(data)
        survey(tmp_path)


def test_hdf5_whose_writer_was_killed(tmp_path):
    place("killed.weights.h5", tmp_path)
    assert "not written to the end" in only(tmp_path).problem


def test_hdf5_of_the_right_length_whose_second_half_never_arrived(tmp_path):
    file = place("trained.weights.h5", tmp_path)
    size = file.stat().st_size
    os.truncate(file, size // 2)
    os.truncate(file, size)
    assert "damaged" in only(tmp_path).problem


def test_a_keras_save_that_ended_in_an_exception(tmp_path):
    with (
        zipfile.ZipFile(SAMPLES / "trained.keras") as whole,
        zipfile.ZipFile(tmp_path / "model.keras", "w") as partial,
    ):
        for name in ("metadata.json", "config.json"):
            partial.writestr(name, whole.read(name))
    assert "no weights" in only(tmp_path).problem


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00002", ".data-00001-of-00002"])
def test_a_bundle_that_lacks_a_file(tmp_path, suffix):
    missing = Path(f"{place(TF1, tmp_path)}{suffix}")
    missing.unlink()
    found = only(tmp_path)
    assert (found.problem, found.step) == (f"{missing.name} is missing", 1200)
    assert sorted(found.files) == sorted(os.listdir(tmp_path))


def test_the_graph_is_optional_but_must_be_whole(tmp_path):
    meta = Path(f"{place(TF1, tmp_path)}.meta")
    os.truncate(meta, meta.stat().st_size // 2)
    assert meta.name in only(tmp_path).problem
    meta.unlink()
    assert only(tmp_path).problem is None


def test_sharded_weights_are_one_checkpoint(tmp_path):
    shutil.copytree(SAMPLES / "shards", tmp_path, dirs_exist_ok=True)
    found = only(tmp_path)
    assert (found.path, found.step, found.problem) == ("model.weights.json", 7, None)
    assert sorted(found.files) == sorted(os.listdir(tmp_path))
    (tmp_path / "model_00001.weights.h5").unlink()
    assert "missing" in only(tmp_path).problem


def test_backup_and_restore_needs_its_epoch(tmp_path):
    shutil.copytree(SAMPLES / "backup", tmp_path / "backup")
    place("trained.keras", tmp_path, "model.keras")
    found = newest(survey(tmp_path))
    assert found.files == ("backup/latest.weights.h5", "backup/training_metadata.json")
    (tmp_path / found.files[1]).write_text("")
    assert newest(survey(tmp_path)) is None


def test_what_is_no_checkpoint(tmp_path):
    assert survey(tmp_path / "missing") == []
    shutil.copytree(SAMPLES / "saved_model", tmp_path / "export")
    place("predictions.h5", tmp_path)
    (tmp_path / "vectors.index").write_bytes(b"not a bundle" * 10)
    (tmp_path / "folder.keras").mkdir()
    place_stepless(
        tmp_path,
        "ckpt-4_temp/part-00000-of-00001",
        "model.ckpt-5_temp_0a1b/part-00000-of-00002",
        "workertemp_1/ckpt-1",
        "step-9.tmp/model.keras",
        "step-9.tmp.keras",
        "tmp_step-9.keras",
        "._step-9.keras",
        "set-aside/step-9.keras",
    )
    assert survey(tmp_path, skip={"set-aside"}) == []


def test_skip_is_for_the_top_level_only(tmp_path):
    place_stepless(tmp_path, "tmp/old/model.keras")
    assert paths(survey(tmp_path, skip={"old"})) == ["tmp/old/model.keras"]


def test_links_lead_to_other_disks_but_not_in_circles(tmp_path):
    outputs = tmp_path / "outputs"
    place_stepless(tmp_path, "disk/step-2.keras", "outputs/step-1/model.keras")
    for link, target in {"big": "../disk", "latest": "step-1", "up": "..", "x.keras": "no"}.items():
        (outputs / link).symlink_to(target)
    assert paths(survey(outputs)) == ["big/step-2.keras", "step-1/model.keras"]


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("ckpt-3", 3),
        ("model.ckpt-1200", 1200),
        ("cp-0005.ckpt", 5),
        ("weights.02-0.35.h5", 2),
        ("weights.10.0.35.hdf5", 10),
        ("weights-improvement-12-0.93.hdf5", 12),
        ("epoch_10_loss_0.21.keras", 10),
        ("loss_0.21_epoch_10.keras", 10),
        ("ep003-loss12.345-val_loss11.200.h5", 3),
        ("epoch=3-step=1200.keras", 1200),
        ("resnet50_lr1e-3_40.keras", 40),
        ("fold_2_model_7.h5", 7),
        ("Model12.keras", 12),
        ("step-100/model.keras", 100),
        ("step-100/ckpt-1", 100),
        ("run_7/300/model.keras", 300),
        ("run_7/model.keras", None),
        ("resnet50.keras", None),
        ("resnet_50.keras", None),
        ("unet3d_v2.h5", None),
        ("model-20240105-120000.keras", None),
        ("2024-01-05_12-30/model.keras", None),
        ("last.keras", None),
    ],
)
def test_the_step_in_a_name(tmp_path, name, step):
    place_stepless(tmp_path, name)
    assert only(tmp_path).step == step


@pytest.mark.parametrize(
    ("resumable", "results", "older"),
    [
        ("step-1000.keras step-900.keras", "model.keras", "step-900.keras"),
        ("weights.10-0.21.h5 weights.09-0.35.h5", "best_model.h5", "weights.09-0.35.h5"),
        ("step-10/model.keras step-9/model.keras", "final/model.keras", "step-9/model.keras"),
        ("last.keras epoch_9.keras", "best_epoch_12.keras resnet50.keras", ""),
        ("final_run/ckpt-2", "best/ckpt-5 model_final.h5", ""),
        ("model.keras", "", ""),
        ("model.keras", "best.keras", ""),
        ("best.keras", "", ""),
        ("gen-100.h5 disc-100.h5 gen-50.h5 disc-50.h5", "", "gen-50.h5 disc-50.h5"),
        ("gen-100.h5 disc-50.h5", "", ""),
        ("fold1/ckpt-900 fold2/ckpt-200 fold2/ckpt-100", "", "fold2/ckpt-100"),
        ("ckpt-5 ckpt", "", ""),
        ("model-20240201.keras model-20240105.keras", "", ""),
    ],
)
def test_order_results_and_superseded(tmp_path, resumable, results, older):
    place_stepless(tmp_path, *resumable.split(), *results.split())  # the newest has the oldest date
    found = survey(tmp_path)
    assert paths(c for c in found if c.resumable) == resumable.split()
    assert newest(found).path == resumable.split()[0]
    assert paths(superseded(found)) == older.split()


def test_contents_outrank_names_but_a_disagreement_keeps_both(tmp_path):
    place("tf2/ckpt-1", tmp_path, "ckpt-9")
    place("tf2/ckpt-2", tmp_path, "ckpt-2")
    found = survey(tmp_path)
    assert [(c.path, c.step) for c in found] == [("ckpt-2", 1000), ("ckpt-9", 900)]
    assert superseded(found) == []


def test_a_broken_newest_stays_first_and_the_one_before_is_chosen(tmp_path):
    shutil.copytree(SAMPLES / "tf2", tmp_path, dirs_exist_ok=True)
    (tmp_path / "ckpt-3.index").write_bytes(b"")
    found = survey(tmp_path)
    assert [(c.path, c.step, c.problem) for c in found] == [
        ("ckpt-3", None, "ckpt-3.index is empty"),
        ("ckpt-2", 1000, None),
        ("ckpt-1", 900, None),
    ]
    assert newest(found).path == "ckpt-2"
    assert paths(superseded(found)) == ["ckpt-1"]


@pytest.mark.parametrize("meddle", [os.unlink, lambda file: os.utime(file, (1, 1))])
def test_a_file_that_vanishes_or_changes_during_its_check(tmp_path, monkeypatch, meddle):
    def check_then_meddle(*arguments):
        verdict = check(*arguments)
        meddle(tmp_path / "ckpt-1.index")
        return verdict

    place("tf2/ckpt-1", tmp_path)
    check = scan._check
    monkeypatch.setattr(scan, "_check", check_then_meddle)
    assert "changed" in only(tmp_path).problem


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """A file whose verdict is in the cache, and a list of the checks made since."""
    file, cache = place("trained.keras", tmp_path / "outputs"), tmp_path / "cache"
    # A file is too fresh to trust for one tick of the disk's clock.
    while not any(record.verdict for record in verdicts.load(cache).values()):
        survey(file.parent, cache=cache)
        time.sleep(0.01)
    checks, check = [], scan._check
    monkeypatch.setattr(scan, "_check", lambda *args: checks.append(args) or check(*args))
    return file, cache, checks


def test_an_unchanged_file_is_not_read_again(cached):
    file, cache, checks = cached
    assert only(file.parent, cache=cache).step == 7
    assert not checks


def test_a_change_that_keeps_size_and_date_is_seen(cached):
    file, cache, _ = cached
    before = file.stat()
    flip(file, before.st_size // 2)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert only(file.parent, cache=cache).problem


def test_a_damaged_or_older_cache_is_ignored(cached, monkeypatch):
    file, cache, checks = cached
    good = cache.read_bytes()
    damaged = [b"", good[:-5], good.replace(b"[7,", b"[8,")]
    for data in damaged:
        cache.write_bytes(data)
        assert only(file.parent, cache=cache).step == 7
    monkeypatch.setattr(verdicts, "VERSION", verdicts.VERSION + 1)
    survey(file.parent, cache=cache)
    assert len(checks) == len(damaged) + 1


def test_memory_does_not_grow_with_the_file(tmp_path):
    with (
        zipfile.ZipFile(place("trained.keras", tmp_path), "a") as archive,
        archive.open("assets/large", "w") as member,
    ):
        for _ in range(64):
            member.write(bytes(1 << 20))
    tracemalloc.start()
    try:
        assert only(tmp_path).problem is None
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_importing_loads_no_framework():
    code = "import sys; s = set(sys.modules); import cloudtrain.checkpoints; "
    code += "print(*set(sys.modules) - s)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    libraries = {name.split(".")[0] for name in loaded} - sys.stdlib_module_names
    assert libraries == {"cloudtrain", "fastcrc"}


def test_point_to_leaves_alone_what_is_right(tmp_path):
    shutil.copytree(SAMPLES / "tf2", tmp_path / "tf2")
    place("trained.keras", tmp_path)
    before = {path: path.stat().st_ino for path in tmp_path.rglob("*")}
    for checkpoint in survey(tmp_path):
        if checkpoint.path in ("tf2/ckpt-3", "trained.keras"):
            point_to(tmp_path, checkpoint)
    assert {path: path.stat().st_ino for path in tmp_path.rglob("*")} == before


RESTORE = """
import os, sys, tensorflow as tf
for folder in sys.argv[1:]:
    step = tf.Variable(0, dtype=tf.int64)
    checkpoint = tf.train.Checkpoint(step=step)
    manager = tf.train.CheckpointManager(checkpoint, folder, 3)
    listed = tf.train.get_checkpoint_state(folder).all_model_checkpoint_paths
    checkpoint.restore(manager.latest_checkpoint).expect_partial()
    print(int(step), len(manager.checkpoints), *(os.path.relpath(p, folder) for p in listed))
"""


def test_tensorflow_resumes_from_what_point_to_chose(tmp_path):
    state = (SAMPLES / "tf2/checkpoint").read_text()
    # The file's text, a damaged bundle, and what TensorFlow then sees: the step, how many bundles
    # it will rotate, and its list.
    cases = [
        (None, None, "1100 0 ckpt-1 ckpt-2 ckpt-3"),
        ("\0\0", None, "1100 0 ckpt-1 ckpt-2 ckpt-3"),
        (state.replace('"ckpt', '"/home/ann/run/ckpt'), None, "1100 3 ckpt-1 ckpt-2 ckpt-3"),
        (state.replace('"ckpt', r'"C:\\run\\ckpt'), None, "1100 3 ckpt-1 ckpt-2 ckpt-3"),
        (state, "ckpt-3", "1000 2 ckpt-1 ckpt-2"),
    ]
    folders = []
    for number, (text, damaged, _) in enumerate(cases):
        folders.append(shutil.copytree(SAMPLES / "tf2", tmp_path / str(number) / "train"))
        (folders[-1] / "checkpoint").unlink()
        if text:
            (folders[-1] / "checkpoint").write_text(text)
        if damaged:
            os.truncate(folders[-1] / f"{damaged}.data-00000-of-00001", 9)
    folders.append(place("tf2/ckpt-1", tmp_path / "odd/train", '模型"-1').parent)
    for folder in folders:
        point_to(folder.parent, newest(survey(folder.parent)))
        written = (folder / "checkpoint").stat().st_ino
        point_to(folder.parent, newest(survey(folder.parent)))
        assert (folder / "checkpoint").stat().st_ino == written

    seen = subprocess.check_output(
        [tensorflow_python(), "-c", RESTORE, *folders],
        env=os.environ | {"NO_GCE_CHECK": "true"},
        encoding="utf-8",
    )
    assert seen.splitlines() == [*(case[2] for case in cases), '900 0 模型"-1']
