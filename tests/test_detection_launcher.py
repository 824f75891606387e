"""The Object Detection launcher, run by itself on each real stack."""

import json
import os
import re
import shutil
import subprocess
import zipfile
from xml.etree import ElementTree

import pytest
from PIL import Image

from cloudtrain.checkpoints import newest, survey
from cloudtrain.dataset import convert
from cloudtrain.dataset.sample import write_sample_photos
from tests.ranks import SPLIT_CPU, tf_configs
from tests.real_detection import CURRENT, K80, ROOT, TF1, build, detection_python

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

TEMPLATE = (ROOT / "templates/object_detection/pipeline.config").read_text()
STEPS = int(re.search(r"num_steps: (\d+)", TEMPLATE)[1])
LAST = {CURRENT: f"ckpt-{STEPS}", K80: f"ckpt-{STEPS}", TF1: f"model.ckpt-{STEPS}"}
CONFIG = ("--pipeline_config_path", "pipeline.config")
LOGGED_STEP = re.compile(r"INFO:tensorflow:(?:Step |loss = .*, step = )(\d{3,})")
LOSS = re.compile(r"(?:'Loss/total_loss':|tensorflow:loss =) ([\d.]+)")
EXIF_ORIENTATION = 0x0112

# The packaged API has no .proto files, so this one takes a compiled one's place.
PROTO = """syntax = "proto2";
package object_detection.protos;
message SquareBoxCoder {{ optional int32 mark = 1 [default = {}]; }}
"""
READ_DEFAULT = """
from object_detection.protos.square_box_coder_pb2 import SquareBoxCoder
print(SquareBoxCoder().mark)
"""


class Project:
    def __init__(self, folder, version, data):
        self.folder, self.version = folder, version
        self.python = detection_python(version)
        self.outputs = folder / "outputs"
        shutil.copytree(data, folder / "data")
        config = TEMPLATE.replace("_v2_keras", "_v2") if version == TF1 else TEMPLATE
        (folder / "pipeline.config").write_text(config)

    def edit(self, old, new, file="pipeline.config"):
        text = (self.folder / file).read_text()
        assert old in text
        (self.folder / file).write_text(text.replace(old, new))

    def start(self, *arguments, devices=1, **variables):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("CLOUDTRAIN_")}
        runner = [SPLIT_CPU, str(devices)] if devices > 1 else ["-m"]
        return subprocess.Popen(
            [self.python, *runner, "cloudtrain_detection", *map(str, arguments)],
            cwd=self.folder,
            env=environment | {"NO_GCE_CHECK": "true"} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *arguments, code=0, **variables):
        return finish(self.start(*arguments, **variables), code)

    def saved(self):
        return newest(survey(self.outputs))


def finish(process, code):
    with process:
        log = process.stdout.read()
    assert process.returncode == code, log
    assert "Traceback" not in log
    return log


def overlap(one, other):
    def area(left, top, right, bottom):
        return max(right - left, 0) * max(bottom - top, 0)

    shared = area(*map(max, one[:2], other[:2]), *map(min, one[2:], other[2:]))
    return shared / (area(*one) + area(*other) - shared)


def assert_found(folder, annotation, names=None):
    detections = json.loads((folder / "detections.json").read_text())
    for shape in ElementTree.parse(annotation).iter("object"):
        name = shape.findtext("name")
        box = [float(shape.findtext(f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax")]
        boxes = [d["box"] for d in detections if d["label"] == (names or {}).get(name, name)]
        assert any(overlap(box, found) > 0.5 for found in boxes), detections
    assert Image.open(folder / "detections.png").format == "PNG"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    write_sample_photos(folder / "photos")
    convert(folder / "photos", folder / "data")
    return folder / "data"


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new") / "photos"
    write_sample_photos(folder, count=1, seed=9)
    return next(folder.glob("*.jpg"))


@pytest.fixture(scope="module", params=[CURRENT, K80, TF1])
def trained(request, tmp_path_factory, data):
    """The template, stopped once and then trained to its end in another folder."""
    first = Project(tmp_path_factory.mktemp("first"), request.param, data)
    process = first.start("train", *CONFIG)
    assert any(LOGGED_STEP.match(line) for line in process.stdout)
    process.terminate()
    stopped_log = finish(process, 143)
    stopped = first.saved()

    project = Project(tmp_path_factory.mktemp("second"), request.param, data)
    shutil.move(first.outputs, project.outputs)
    (project.outputs / "checkpoint").write_text('model_checkpoint_path: "/gone/ckpt-1"\n')
    project.log = project.run("train", *CONFIG)
    project.stopped, project.stopped_log = stopped, stopped_log
    project.checkpoint = project.outputs / LAST[request.param]
    return project


@pytest.fixture
def like_trained(trained, tmp_path, data):
    return Project(tmp_path, trained.version, data)


@pytest.fixture
def project(tmp_path, data):
    return Project(tmp_path, CURRENT, data)


def test_sigterm_saves_and_training_carries_on_from_that_step(trained):
    step = trained.stopped.step
    assert 100 <= step < STEPS
    assert f"Stopped and saved at step {step}\n" in trained.stopped_log
    assert f"Resuming from step {step}\n" in trained.log
    assert int(LOGGED_STEP.search(trained.log)[1]) > step
    assert trained.saved().step == STEPS
    assert "deprecated" not in trained.log


def test_a_finished_run_does_nothing(trained):
    flags = ("--num_train_steps", STEPS * 2, "--alsologtostderr", f"--num_train_steps={STEPS}")
    assert f"Already trained to step {STEPS}" in trained.run("train", *CONFIG, *flags)


def test_the_template_learns(trained, tmp_path):
    result = tmp_path / "result.json"
    trained.run("evaluate", *CONFIG, "--checkpoint", trained.checkpoint, "--result", result)
    report = json.loads(result.read_text())
    assert report["step"] == STEPS
    assert report["metrics"]["mAP@0.5"] >= 0.8
    assert {"mAP", "mAP@0.75", "AR@100"} <= report["metrics"].keys()


def test_tflite_finds_the_shapes_in_a_turned_photo(trained, like_trained, photo, tmp_path):
    like_trained.edit("circle", "圆形", "data/label_map.pbtxt")
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = 6
    Image.open(photo).rotate(90).save(tmp_path / "turned.jpg", exif=exif, quality=95)
    flags = ("--format", "tflite", "--output", "lite", "--image", "turned.jpg")
    like_trained.run(
        "export", *CONFIG, "--checkpoint", trained.checkpoint, *flags, PYTHONIOENCODING="ascii"
    )

    folder = tmp_path / "lite"
    assert_found(folder, photo.with_suffix(".xml"), {"circle": "圆形"})
    labels = (folder / "labels.txt").read_bytes()
    assert labels.decode().split() == ["圆形", "square"]
    description = json.loads((folder / "model.json").read_text())
    assert description["input"]["mean"] == description["input"]["std"] == [127.5] * 3
    assert description["metadata"] == (trained.version != TF1)
    if description["metadata"]:
        assert zipfile.ZipFile(folder / "model.tflite").read("labels.txt") == labels


def test_a_saved_model_finds_the_shapes(trained, photo, tmp_path):
    flags = ("--format", "saved-model", "--output", tmp_path, "--image", photo)
    trained.run("export", *CONFIG, "--checkpoint", trained.checkpoint, *flags)
    assert (tmp_path / "saved_model/saved_model.pb").is_file()
    assert_found(tmp_path, photo.with_suffix(".xml"))


def test_fine_tuning_starts_from_the_weights_and_resumes(trained, like_trained):
    project = like_trained
    project.edit("# fine_tune", "fine_tune")
    project.edit("pretrained/checkpoint/ckpt-0", str(trained.checkpoint))
    if trained.version == TF1:
        project.edit('"detection"', '"detection" load_all_detection_checkpoint_vars: true')
    else:
        project.edit('"detection"', '"full"')
    tuned = project.run("train", *CONFIG, "--num_train_steps", 3)
    assert project.saved().step == 3
    assert float(LOSS.search(tuned)[1]) < 3 * float(LOSS.findall(trained.log)[-1]) + 0.2

    verified = str(project.outputs / project.saved().path)
    log = project.run("train", *CONFIG, "--num_train_steps", 7, CLOUDTRAIN_CHECKPOINT=verified)
    assert "Resuming from step 3\n" in log
    assert project.saved().step == 7


def test_a_checkpoint_of_another_model_is_refused(trained, like_trained):
    like_trained.edit("depth_multiplier: 0.25", "depth_multiplier: 0.5")
    like_trained.run(
        "evaluate", *CONFIG, "--checkpoint", trained.checkpoint, "--result", "r.json", code=1
    )
    assert not (like_trained.folder / "r.json").exists()


def test_moving_averages_train_resume_and_evaluate(project):
    project.edit("use_moving_average: false", "use_moving_average: true")
    project.edit("eval_config {", "eval_config { use_moving_averages: true")
    project.run("train", *CONFIG, "--num_train_steps", 2)
    project.run("train", *CONFIG, "--num_train_steps", 5, "--checkpoint_every_n", 2)
    assert [checkpoint.step for checkpoint in survey(project.outputs)] == [5, 4, 2]
    project.run("evaluate", *CONFIG, "--checkpoint", "outputs/ckpt-5", "--result", "r.json")


@pytest.fixture
def start_workers(cleanup):
    """Starts `train` on two machines that share no folder."""

    def start(projects, *arguments, **variables):
        processes = [
            project.start("train", *CONFIG, *arguments, TF_CONFIG=config, **variables)
            for project, config in zip(projects, tf_configs(2), strict=True)
        ]
        for process in processes:
            cleanup.callback(process.kill)
        return processes

    return start


@pytest.mark.parametrize("version", [CURRENT, K80])
def test_a_run_moves_from_two_machines_to_two_devices_and_learns(
    version, tmp_path, data, start_workers
):
    first, second = both = [Project(tmp_path / name, version, data) for name in "ab"]
    chief, other = start_workers(both)
    assert any(LOGGED_STEP.match(line) for line in chief.stdout)
    other.terminate()
    logs = [finish(process, 143) for process in (chief, other)]
    step = first.saved().step
    assert all(f"Stopped and saved at step {step}\n" in log for log in logs)
    assert not LOSS.search(logs[1]) and not second.saved()

    for process in start_workers(both):
        assert f"different steps, [0, {step}]" in finish(process, 1)

    verified = str(first.outputs / first.saved().path)
    for process in start_workers(
        both, "--num_train_steps", step + 5, CLOUDTRAIN_CHECKPOINT=verified
    ):
        assert f"Resuming from step {step}\n" in finish(process, 0)

    log = first.run("train", *CONFIG, devices=2)
    assert f"Resuming from step {step + 5}\n" in log and "on 2 CPUs" in log
    first.run("evaluate", *CONFIG, "--checkpoint", f"outputs/{LAST[version]}", "--result", "r.json")
    assert json.loads((first.folder / "r.json").read_text())["metrics"]["mAP@0.5"] >= 0.8


def test_two_devices_fine_tune_with_moving_averages(project):
    project.run("train", *CONFIG, "--num_train_steps", 1, "--model_dir", "pretrained")
    project.edit("# fine_tune", "fine_tune")
    project.edit("checkpoint/ckpt-0", "ckpt-1")
    project.edit("use_moving_average: false", "use_moving_average: true")
    assert "Fine-tuning from" in project.run("train", *CONFIG, "--num_train_steps", 2, devices=2)
    assert project.saved().step == 2


def test_a_batch_that_the_devices_cannot_share_is_refused(project):
    log = project.run("train", *CONFIG, devices=3, code=1)
    assert "`batch_size` of 8 can't be shared evenly among 3 CPUs" in log and "such as 6" in log


@pytest.mark.parametrize(
    ("version", "config", "flags", "message"),
    [
        (TF1, tf_configs(2)[0], [], "TensorFlow 1 trains on one machine"),
        (CURRENT, "{}", ["--num_workers", 2], "--num_workers is 2, but this job runs on 1"),
        (CURRENT, '{"cluster": {"ps": ["127.0.0.1:1"]}}', [], "only a `chief` and `worker`s"),
        (CURRENT, "{", [], "Can't read TF_CONFIG"),
    ],
    ids=["tf1", "num_workers", "ps", "json"],
)
def test_machines_that_cannot_train_together_are_refused(
    version, config, flags, message, tmp_path, data
):
    project = Project(tmp_path, version, data)
    assert message in project.run("train", *CONFIG, *flags, code=1, TF_CONFIG=config)


def test_a_missing_checkpoint_never_means_step_0(project):
    log = project.run("train", *CONFIG, code=1, CLOUDTRAIN_CHECKPOINT="outputs/ckpt-9")
    assert "There is no checkpoint at outputs/ckpt-9" in log


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch_size:", "batch_sise:", "batch_sise"),
        ("data/train-", "data/trian-", "trian"),
        ("ssd_mobilenet_v2_keras", "ssd_unknown", "ssd_unknown"),
        ("# fine_tune", "fine_tune", "no checkpoint at pretrained/checkpoint/ckpt-0"),
    ],
)
def test_a_mistake_in_the_config_is_named(project, old, new, message):
    project.edit(old, new)
    assert message in project.run("train", *CONFIG, code=1)


def test_faster_rcnn_is_refused_for_tflite(project):
    (project.folder / "pipeline.config").write_text("model { faster_rcnn { num_classes: 2 } }")
    flags = ("--checkpoint", "ckpt-1", "--format", "tflite", "--output", "lite")
    assert "can't become TFLite" in project.run("export", *CONFIG, *flags, code=1)


@pytest.mark.parametrize("version", [CURRENT, K80, TF1])
def test_the_api_installs_from_a_folder_and_from_git(version, tmp_path, data):
    project = Project(tmp_path, version, data)
    project.python = build(version, tmp_path / "environment")
    (site,) = tmp_path.glob("environment/lib/*/site-packages")
    research = tmp_path / "models/research"
    shutil.copytree(site / "object_detection", research / "object_detection")
    if version == TF1:
        shutil.copytree(site / "nets", research / "slim/nets")
    protos = research / "object_detection/protos"
    (protos / "square_box_coder_pb2.py").unlink()
    (protos / "square_box_coder.proto").write_text(PROTO.format(7))

    def installed():
        return int(subprocess.check_output([project.python, "-c", READ_DEFAULT], cwd=tmp_path))

    def git(*arguments):
        who = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        return subprocess.check_output(["git", *who, *arguments], cwd=research.parent, text=True)

    git("init")
    git("add", ".")
    git("commit", "--no-verify", "-m", "First")
    commit = git("rev-parse", "HEAD").strip()
    (protos / "square_box_coder.proto").write_text(PROTO.format(8))
    git("commit", "--no-verify", "-am", "Second")

    url = f"git+{research.parent.as_uri()}"
    for source, default in [
        (research.parent, 8),
        (f"{url}@{commit}", 7),
        (research, 8),
        (f"{url}@{commit[:8]}", 7),
        (research / "object_detection", 8),
    ]:
        project.run("install-api", source)
        assert installed() == default
    assert not list(site.glob("*object_detection_api*"))

    (protos / "square_box_coder.proto").write_text("broken")
    assert "Can't compile" in project.run("install-api", research, code=1)
    assert "names no commit" in project.run("install-api", url, code=1)
    assert "Check the address" in project.run("install-api", f"{url}@{'0' * 40}", code=1)
    assert "doesn't hold" in project.run("install-api", "data", code=1)
    assert installed() == 8
    assert f"works with TensorFlow {version}" in project.run("check")
