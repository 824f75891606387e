import shutil
import subprocess
import time
from pathlib import Path

import pytest

from cloudtrain.detection import find_pipeline, is_tf1, prepare, textformat
from cloudtrain.errors import UsageError
from tests.real_frameworks import tensorflow_python

SAMPLES = Path(__file__).parent / "samples"
COMMAND = "python train.py --pipeline_config_path training/pipeline.config"
COPY = "outputs/_cloudtrain/pipeline.config"
LABELS = "item { id: 1 name: 'cat' }\nitem { id: 2 name: '狗' }\n"
TRAIN = "data/train-?????-of-00002.tfrecord"
CONFIG = """\
model {{ ssd {{  # a comment with a " in it
  num_classes: {classes}
  feature_extractor {{ type: "{extractor}" }}
}} }}
train_config: {{
  fine_tune_checkpoint: "{checkpoint}"
  fine_tune_checkpoint_type: "{type}"
  {version}
}}
train_input_reader {{
  label_map_path: "{labels}"
  tf_record_input_reader {{ input_path: "{train}" }}
}}
eval_input_reader {{
  label_map_path: "{labels}"
  tf_record_input_reader {{ input_path: ["{val}"] }}
}}
"""
CLEAN = {
    "classes": 2,
    "extractor": "ssd_mobilenet_v2_keras",
    "checkpoint": "zoo/checkpoint/ckpt-0",
    "type": "detection",
    "version": "fine_tune_checkpoint_version: V2",
    "labels": "data/label_map.pbtxt",
    "train": TRAIN,
    "val": "data/val.record",
}


def config(**changes):
    return CONFIG.format(**CLEAN | changes)


def put(root, path, content="x"):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_bytes(content.encode() if isinstance(content, str) else content)


def put_checkpoint(root, prefix):
    for part in ("index", "data-00000-of-00001"):
        put(root, f"{prefix}.{part}", (SAMPLES / f"stepless/ckpt.{part}").read_bytes())


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "pets"
    put(root, "data/label_map.pbtxt", LABELS)
    put(root, "data/val.record")
    for index in range(2):
        put(root, f"data/train-0000{index}-of-00002.tfrecord")
    put_checkpoint(root, "zoo/checkpoint/ckpt-0")
    put_checkpoint(root, "zoo/saved_model/variables/variables")
    put(root, "training/pipeline.config", config())
    return root


def prepared(root, command=COMMAND, provided=(), for_export=False, **changes):
    if changes:
        put(root, "training/pipeline.config", config(**changes))
    return prepare(root, command, outputs="outputs", provided=provided, for_export=for_export)


def refusal(root, *arguments, **changes):
    with pytest.raises(UsageError) as caught:
        prepared(root, *arguments, **changes)
    return str(caught.value)


def test_a_clean_config_is_copied_as_it_is(root):
    pipeline = prepared(root)
    assert (pipeline.source, pipeline.path) == ("training/pipeline.config", COPY)
    assert (pipeline.files, pipeline.notes) == ({COPY: config()}, [])
    assert not (root / "outputs").exists()
    assert prepared(root, "python train.py  # --pipeline_config_path x") is None


@pytest.mark.parametrize(
    ("typed", "rewritten"),
    [
        ("--pipeline_config_path=training/pipeline.config", f"--pipeline_config_path={COPY}"),
        ("'--pipeline_config_path=training/pipeline.config'", f"--pipeline_config_path={COPY}"),
        ('--pipeline_config_path \\\n "$PWD/training/pipeline.config"', None),
        ("--pipeline_config_path \\\n training\\pipeline.config", None),
        ("--pipeline_config_path \\\n 'C:\\My pets\\training\\pipeline.config'", None),
        (
            "--pipeline_config_path=old.config --pipeline_config_path=./training/pipeline.config",
            f"--pipeline_config_path=old.config --pipeline_config_path={COPY}",
        ),
    ],
)
def test_only_the_flag_changes_in_the_command(root, typed, rewritten):
    around = 'A=1 python  train.py {} --x "$A b"|tee log'
    pipeline = prepared(root, around.format(typed))
    assert pipeline.command == around.format(rewritten or f"--pipeline_config_path \\\n {COPY}")
    assert pipeline.source == "training/pipeline.config"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("t --pipeline_config_path=pipline.config", "Did you mean training/pipeline.config?"),
        ("t --pipeline_config_path=$CONFIG", "names no file"),
        ("cd training && t --pipeline_config_path=pipeline.config", "`cd training`"),
        (f"{COMMAND} --model_dir=training", "--model_dir training is not a path within outputs/"),
        (f"{COMMAND} --train_dir outputs/../x", "--train_dir"),
        (f"{COMMAND} --model_dir outputs2", "--model_dir"),
    ],
)
def test_bad_commands(root, command, cause):
    assert cause in refusal(root, command)


@pytest.mark.parametrize("folder", ["./outputs/", "outputs/a", '"$CLOUDTRAIN_OUTPUT_DIR"/a'])
def test_a_model_dir_within_outputs_is_fine(root, folder):
    assert prepared(root, f"{COMMAND} --model_dir={folder}")


@pytest.mark.parametrize(
    ("key", "typed"),
    [
        ("labels", r"C:\Users\new\pets\data\label_map.pbtxt"),
        ("labels", r"C:\\Users\\\345\274\240\\data\\label_map.pbtxt"),
        ("labels", "/content/drive/My Drive/pets/annotations/label_map.pbtxt"),
        ("labels", "../data/label_map.pbtxt"),
        ("labels", "Data/Label_Map.pbtxt"),
        ("labels", " ./data//label_map.pbtxt "),
        ("labels", "{root}/data/label_map.pbtxt"),
        ("labels", "PATH_TO_BE_CONFIGURED"),
        ("labels", "PATH_TO_BE_CONFIGURED/mscoco_label_map.pbtxt"),
        ("train", r"data\train-?????-of-00002.tfrecord"),
        ("train", "D:/DATA/Train-*"),
        ("train", "data/train@2.tfrecord"),
        ("train", "PATH_TO_BE_CONFIGURED/mscoco_train.record-?????-of-00100"),
        ("val", "PATH_TO_BE_CONFIGURED"),
        ("checkpoint", "zoo"),
        ("checkpoint", "zoo\\checkpoint\\"),
        ("checkpoint", "zoo/checkpoint/ckpt-0.index"),
        ("checkpoint", r"E:\zoo\checkpoint\ckpt-0.data-00000-of-00001"),
        ("checkpoint", "PATH_TO_BE_CONFIGURED"),
    ],
)
def test_paths_are_mapped_in_the_copy_alone(root, key, typed):
    changes = {key: typed.format(root=root)}
    pipeline = prepared(root, **changes)
    assert pipeline.files == {COPY: config()}
    assert CLEAN[key] in pipeline.notes[0]
    assert (root / pipeline.source).read_text("utf-8") == config(**changes)


def test_the_longest_matching_end_wins_and_a_tie_is_refused(root):
    put(root, "old/val.record")
    assert prepared(root, val="C:/pets/data/val.record").files == {COPY: config()}
    assert "any of data/val.record, old/val.record" in refusal(root, val="C:/x/val.record")


def test_a_path_outside_the_project(root):
    put(root.parent, "elsewhere/val.record")
    put_checkpoint(root.parent, "elsewhere/ckpt-7")
    assert "outside the project" in refusal(root, val="../elsewhere/val.record")
    assert "outside the project" in refusal(root, checkpoint=(root.parent / "elsewhere").as_posix())


@pytest.mark.parametrize("typed", ["data/val.record", "C:/pets/data/val.record"])
def test_a_file_that_the_upload_leaves_out(root, typed):
    put(root, ".cloudtrainignore", "/data/val.record\n")
    put(root, "old/val.record")
    assert "Change .cloudtrainignore" in refusal(root, val=typed)


def test_shards_must_be_one_whole_set(root):
    put(root, "data/train-00000-of-00001.tfrecord")
    assert "read twice" in refusal(root, train="data/train-*")
    (root / "data/train-00001-of-00002.tfrecord").unlink()
    assert "lacks data/train-00001-of-00002.tfrecord" in refusal(root, train=TRAIN)
    assert prepared(root, train="data/train-00000-of-00002.tfrecord")
    assert "Write a list" in refusal(root, train="data/a.record,data/val.record")


def test_a_folder_of_checkpoints_gives_the_newest(root):
    for number in (900, 1000):
        put_checkpoint(root, f"zoo/checkpoint/ckpt-{number}")
    assert '"zoo/checkpoint/ckpt-1000"' in prepared(root, checkpoint="zoo").files[COPY]


def test_unusable_checkpoints(root):
    put_checkpoint(root, "outputs/ckpt-3")
    assert "train --resume" in refusal(root, checkpoint="outputs/ckpt-3")
    assert "lies in outputs/" in refusal(root, checkpoint="C:/pets/outputs/ckpt-3")
    shutil.copytree(SAMPLES / "tf1", root / "old")
    assert "from TensorFlow 1" in refusal(root, checkpoint="old/model.ckpt-1200")
    assert "checkpoint_version: V2" in refusal(root, version="")
    assert "Did you mean `detection`" in refusal(root, type="detect")
    put(root, "zoo/checkpoint/ckpt-0.data-00000-of-00001", "")
    assert "cut short" in refusal(root, checkpoint="zoo")


def test_the_type_must_suit_a_real_checkpoint(root):
    script = (
        "import tensorflow as tf; C = tf.train.Checkpoint; body = C(w=tf.Variable(1.0));"
        "C(model=C(_feature_extractor=body)).write('detector/ckpt-0');"
        "C(feature_extractor=body).write('backbone/ckpt-0')"
    )
    subprocess.run([tensorflow_python(), "-c", script], cwd=root, check=True)
    assert prepared(root, checkpoint="detector")
    assert 'type: "detection"' in refusal(root, checkpoint="detector", type="classification")
    assert 'type: "classification"' in refusal(root, checkpoint="backbone")


def test_provided_places_are_only_normalised(root):
    typed = r"C:\pets\Pretrained\checkpoint\ckpt-0.index"
    pipeline = prepared(root, provided=["pretrained", "coco"], checkpoint=typed, val="coco/v@3")
    expected = config(checkpoint="pretrained/checkpoint/ckpt-0", val="coco/v-?????-of-00003")
    assert pipeline.files == {COPY: expected}


def test_export_needs_only_the_label_map(root):
    assert prepared(root, for_export=True, train="gone", val="gone", checkpoint="gone")
    assert "label_map_path" in refusal(root, for_export=True, labels="gone")


def test_all_mistakes_come_together_with_their_lines(root):
    message = refusal(root, classes=90, val="data/vall.record", checkpoint="nothing")
    assert sorted(int(line.split(":")[1]) for line in message.splitlines()) == [2, 6, 16]
    assert "Write num_classes: 2." in message
    assert "Did you mean data/val.record?" in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("item { id: 0 name: 'a' }\nitem { id: 1 name: 'b' }", ":1: 'a' has id 0"),
        ("item { id: 2 name: 'a' }\nitem { id: 2 name: 'b' }", ":2: the id 2 is also used"),
        ("item { id: 1 name: 'a' }\nitem { id: 2 name: 'a' }", ":2: the name 'a' is also used"),
        ("item { id: 1 name: cat }", "must be in quotes"),
        ("item { id: 1 name: \u201ccat\u201d }", "plain spaces, colons and quotes"),
        ("\nitem { id: 1 name: 'a'", ":2: `item` is never closed"),
        ("item { id: 1 name: 'a }", "quote is never closed"),
        (LABELS.encode("gbk"), "Save it as UTF-8"),
        (LABELS.encode("utf-16"), "Save it as UTF-8"),
        ("", "has no classes"),
    ],
)
def test_bad_label_maps(root, text, cause):
    put(root, "data/label_map.pbtxt", text)
    message = refusal(root)
    assert message.startswith("data/label_map.pbtxt") and cause in message


def test_label_ids_may_have_gaps(root):
    put(root, "data/label_map.pbtxt", LABELS + "item { id: 90 name: 'toothbrush' }")
    assert prepared(root, classes=90)


def test_files_as_windows_saves_them(root):
    typed = config(type="Detection", version="fine_tune_checkpoint_version: v2")
    for path, text in (("training/pipeline.config", typed), ("data/label_map.pbtxt", LABELS)):
        put(root, path, text.replace("\n", "\r\n").encode("utf-8-sig"))
    cleaned = "outputs/_cloudtrain/label_map.pbtxt"
    assert prepared(root).files == {COPY: config(labels=cleaned), cleaned: LABELS}


def test_the_text_format_in_its_rarer_forms():
    text = r"""a < b: -1e-3; c: "x" 'y', d: [{e: 1}, {e: 2}] f: [] > g: "\347\213\227\u72d7\"" """
    parsed = textformat.parse(text, "test")
    assert [field.raw for field in parsed.all("a", "d", "e")] == ["1", "2"]
    assert (parsed.get("a", "b").raw, parsed.get("a", "c").text) == ("-1e-3", "xy")
    assert parsed.get("g").text == '狗狗"'


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a {" * 100_000, "nested too deeply"), ("#" * (5 << 20), "larger than 4 MB")],
    ids=["deep", "large"],
)
def test_limits(root, text, cause):
    put(root, "training/pipeline.config", text)
    began = time.monotonic()
    assert cause in refusal(root)
    assert time.monotonic() - began < 2


@pytest.mark.parametrize(
    ("extractor", "wrong", "right"),
    [
        ("ssd_mobilenet_v1", "object-detection==2.14.1", "object-detection-tf1"),
        ("ssd_mobilenet_v2_keras", "object-detection-tf1", "object-detection"),
    ],
)
def test_a_model_for_the_other_tensorflow_is_refused(root, extractor, wrong, right):
    put(root, "training/pipeline.config", config(extractor=extractor, checkpoint=""))
    with pytest.raises(UsageError, match=f"Set `stack: {right}`"):
        prepare(root, COMMAND, outputs="outputs", stack=wrong)
    for stack in (right, f"{wrong} @ https://example.com/fork.zip"):
        assert prepare(root, COMMAND, outputs="outputs", stack=stack)


def test_init_prefers_the_users_config_to_a_download(root):
    put(root, "zoo/pipeline.config", config())
    put(root, "zoo/saved_model/saved_model.pb")
    put(root, "web.config", "<configuration/>")
    assert find_pipeline(root) == "training/pipeline.config"
    (root / "training/pipeline.config").rename(root / "training/ssd_pets.config")
    assert find_pipeline(root) == "training/ssd_pets.config"
    assert find_pipeline(root / "data") is None


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, False),
        ({"extractor": "ssd_mobilenet_v1"}, True),
        ({"extractor": "mine"}, False),
        ({"extractor": "mine", "version": "", "checkpoint": "a/model.ckpt"}, True),
        ({"extractor": "mine", "version": "", "checkpoint": ""}, False),
    ],
)
def test_telling_tf1_from_tf2(root, changes, expected):
    put(root, "a.config", config(**changes))
    assert is_tf1(root, "a.config") is expected
