"""The Keras template, run by itself with real TensorFlow."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from cloudtrain.checkpoints import newest, survey
from tests.real_frameworks import tensorflow_python

TRAIN = Path(__file__).parent.parent / "templates/keras/train.py"

# Prints a digest of each model's weights and optimizer state.
DIGEST = """
import hashlib, sys, zipfile, h5py
for path in sys.argv[1:]:
    digest = hashlib.sha256()
    def add(name, item):
        if isinstance(item, h5py.Dataset) and name.startswith(("layers", "optimizer")):
            digest.update(item[()].tobytes())
    h5py.File(zipfile.ZipFile(path).open("model.weights.h5")).visititems(add)
    print(digest.hexdigest())
"""
EVENTS = """
import sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1]).Reload()
print(events.Tensors("loss")[-1].step, events.Tensors("accuracy")[-1].step)
"""


def start(folder, *arguments, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("CLOUDTRAIN_")}
    return subprocess.Popen(
        [tensorflow_python(), TRAIN, *arguments],
        cwd=folder,
        env=environment | {"NO_GCE_CHECK": "true"} | variables,
        stdout=subprocess.PIPE,
        text=True,
    )


def finish(process, code=0):
    with process:
        log = process.stdout.read()
    assert process.returncode == code, log
    return log


def resume(outputs):
    checkpoint = newest(survey(outputs))
    process = start(
        outputs.parent,
        CLOUDTRAIN_OUTPUT_DIR=str(outputs),
        CLOUDTRAIN_CHECKPOINT=str(outputs / checkpoint.path),
    )
    log = finish(process)
    assert log.startswith(f"Resuming from step {checkpoint.step}\n")
    return log


def run_python(code, *arguments):
    command = [tensorflow_python(), "-c", code, *arguments]
    environment = os.environ | {"NO_GCE_CHECK": "true"}
    return subprocess.check_output(command, env=environment, text=True).split()


def metrics(outputs):
    return json.loads((outputs / "metrics.json").read_text())


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The outputs and the log of a run at the default length, with no cloudtrain around it."""
    folder = tmp_path_factory.mktemp("unbroken")
    return folder / "outputs", finish(start(folder, "--save-every", "70"))


def test_it_learns_and_reports(unbroken):
    outputs, log = unbroken
    assert metrics(outputs)["accuracy"] >= 0.95
    assert re.search(r"^step 100 loss \d\.\d{4}$", log, re.MULTILINE)
    assert log.endswith("outputs/model.keras\n")
    assert run_python(EVENTS, outputs / "tensorboard") == [str(metrics(outputs)["step"])] * 2


def test_it_keeps_a_few_checkpoints_and_the_model_is_a_result(unbroken):
    outputs, _ = unbroken
    last = metrics(outputs)["step"]
    periodic = last // 70 * 70
    assert [(c.path, c.step, c.problem, c.resumable) for c in survey(outputs)] == [
        (f"checkpoints/step-{last}.keras", last, None, True),
        ("model.keras", last, None, False),
        (f"checkpoints/step-{periodic}.keras", periodic, None, True),
        (f"checkpoints/step-{periodic - 70}.keras", periodic - 70, None, True),
    ]


def test_a_stopped_moved_and_resumed_run_ends_with_the_same_weights(unbroken, tmp_path):
    first = tmp_path / "first"
    arguments = ["--save-every", "1000000", "--log-every", "7"]
    process = start(tmp_path, *arguments, CLOUDTRAIN_OUTPUT_DIR=str(first))
    process.stdout.readline()
    process.terminate()
    log = finish(process, code=143)
    (stopped,) = survey(first)
    assert f"Stopped and saved at step {stopped.step}\n" in log
    assert 7 <= stopped.step < metrics(unbroken[0])["step"]

    second = first.rename(tmp_path / "second")
    shutil.copy(second / stopped.path, tmp_path / "stopped.keras")
    resume(second)
    models = (unbroken[0] / "model.keras", second / "model.keras", tmp_path / "stopped.keras")
    expected, resumed, halfway = run_python(DIGEST, *models)
    assert resumed == expected != halfway
    assert metrics(second) == metrics(unbroken[0])


def test_resuming_a_finished_run_changes_nothing(unbroken, tmp_path):
    outputs = shutil.copytree(unbroken[0], tmp_path / "outputs")
    assert " loss " not in resume(outputs)
    # The final model is written anew, and the object ids in its config vary in length.
    now, before = (
        [each if each.resumable else replace(each, size=0) for each in survey(folder)]
        for folder in (outputs, unbroken[0])
    )
    assert now == before
    assert metrics(outputs) == metrics(unbroken[0])
    assert len(set(run_python(DIGEST, outputs / "model.keras", unbroken[0] / "model.keras"))) == 1
