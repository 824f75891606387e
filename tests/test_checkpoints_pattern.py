"""The `checkpoints` key, and checkpoints that can't be verified."""

import os
import time

import pytest

from cloudtrain.checkpoints import newest, point_to, superseded, survey
from tests.test_checkpoints import only, paths, place
from tests.test_checkpoints_pytorch import TRAINER, put


def write(outputs, *names, data=b"state"):
    for name in names:
        (outputs / name).parent.mkdir(parents=True, exist_ok=True)
        (outputs / name).write_bytes(data)


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on by some seconds."""
    now = [time.time_ns()]
    monkeypatch.setattr(time, "time_ns", lambda: now[0])
    return lambda seconds: now.append(now.pop() + int(seconds * 1e9))


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("state-*.bin", "state-1000.bin state-900.bin"),
        ("./*/state-?.bin", "a/state-2.bin"),
        ("a\\b\\*", "a/b/state-1.bin"),
        ("**/state-?.bin", "a/state-2.bin a/b/state-1.bin"),
        ("step_*/", "step_7"),
        ("step_*", "step_8.txt step_7"),
        ("state-*.tmp.bin", "state-2000.tmp.bin"),
        ("../*", ""),
    ],
)
def test_what_a_pattern_matches(tmp_path, pattern, expected):
    write(tmp_path, "state-900.bin", "state-1000.bin", "state-2000.tmp.bin", "step_8.txt")
    write(tmp_path, "a/state-2.bin", "a/b/state-1.bin", "step_7/x/y")
    found = survey(tmp_path, pattern=pattern)
    assert paths(found) == expected.split()
    assert all(
        (c.format, c.size, c.verified, c.problem) == ("unknown", 5, False, None) for c in found
    )


def test_only_matches_are_resumable(tmp_path):
    write(tmp_path, "state-5.bin", "state-best.bin")
    put("trained.pt", tmp_path, "last.pt")
    found = survey(tmp_path, pattern="state-*.bin")
    assert paths(c for c in found if c.resumable) == ["state-5.bin"]
    assert (len(found), newest(found).step) == (3, 5)


def test_a_match_in_a_known_format_is_verified(tmp_path):
    put("trained.pt", tmp_path, "c-1.dat")
    put(TRAINER, tmp_path)
    place("tf2/ckpt-1", tmp_path)
    found = survey(tmp_path, pattern="c*")
    assert [(c.format, c.verified, c.resumable) for c in found if c.step > 2] == [
        ("pytorch", True, True),
        ("tensorflow", True, True),
    ]
    assert (found[-1].format, found[-1].verified) == ("huggingface", True)


def test_a_match_that_only_has_a_known_suffix(tmp_path):
    place("predictions.h5", tmp_path, "state-1.h5")
    write(tmp_path, "state-2.pt")
    found = survey(tmp_path, pattern="state-*")
    assert [(c.format, c.problem) for c in found] == [("unknown", None)] * 2


def test_a_folder_is_as_broken_as_its_known_parts(tmp_path):
    part = put("trained.pt", tmp_path, "save_1/model.pt")
    write(tmp_path, "save_1/loader/position")
    found = only(tmp_path, pattern="save_*/")
    assert found.files == ("save_1/loader/position", "save_1/model.pt")
    assert (found.step, found.problem, found.verified) == (1200, None, False)
    os.truncate(part, 900)
    assert only(tmp_path, pattern="save_*/").problem == "model.pt is cut short"


def test_an_empty_match_is_broken(tmp_path):
    write(tmp_path, "step_1/state")
    write(tmp_path, "step_2", "step_3/state", data=b"")
    (tmp_path / "step_4").mkdir()
    found = survey(tmp_path, pattern="step_*")
    assert [c.problem for c in found] == [*(f"step_{n} is empty" for n in (4, 3, 2)), None]
    point_to(tmp_path, newest(found))
    assert sorted(os.listdir(tmp_path)) == ["step_1", "step_2", "step_3"]


def test_under_a_running_job_it_must_first_stay_unchanged(tmp_path, wait):
    def problem(**options):
        options = {"cache": tmp_path / "cache", "writing": True} | options
        return only(tmp_path / "outputs", pattern="state-*", **options).problem

    write(tmp_path, "outputs/state-1")
    assert problem() == "still being written"
    wait(1.5)
    assert problem() == "still being written"
    wait(0.6)
    assert problem() is None
    assert problem(cache=None) == "still being written"
    write(tmp_path, "outputs/state-1", data=b"longer state")
    wait(60)
    assert problem() == "still being written"
    assert problem(writing=False) is None
    wait(-3600)
    assert problem() == "still being written"
    wait(2)
    assert problem() is None


def test_what_is_verified_need_not_wait(tmp_path):
    put("trained.pt", tmp_path)
    put("legacy.pt", tmp_path)
    found = {c.path: c.problem for c in survey(tmp_path, writing=True)}
    assert found == {"trained.pt": None, "legacy.pt": "still being written"}


def test_three_unverified_generations_are_kept(tmp_path):
    write(tmp_path, *(f"state-{n}-rank{rank}.bin" for n in (8, 9, 10, 11) for rank in (0, 1)))
    write(tmp_path, "state-12-rank0.bin", data=b"")
    older = superseded(survey(tmp_path, pattern="state-*"))
    assert sorted(paths(older)) == ["state-8-rank0.bin", "state-8-rank1.bin"]


def test_an_unverified_one_does_not_displace_a_verified_one(tmp_path):
    put("weights.pt", tmp_path, "state-1.bin")
    write(tmp_path, "state-2.bin")
    assert superseded(survey(tmp_path, pattern="state-*")) == []
