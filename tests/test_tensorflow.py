"""The journeys with real TensorFlow, through the command line."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import yaml
from uv import find_uv_bin

from cloudtrain.dataset.sample import write_sample_photos
from tests.rig.waiting import wait_for

ROOT = Path(__file__).parent.parent


def from_template(client, *arguments):
    client("init", *arguments)
    client.config = yaml.safe_load((client.folder / "cloudtrain.yaml").read_text())
    return client


def weights(client):
    with zipfile.ZipFile(client.outputs / "model.keras") as model:
        return model.read("model.weights.h5")


def stop_midway(client, *arguments):
    client("up")
    client("train", "--detach", "--", *arguments)
    wait_for(lambda: (client.json("status")["run"]["step"] or 0) > 0, "a step", 400)
    run = client.json("stop")
    assert (run["state"], run["exit_code"]) == ("stopped", 143), client("logs").out
    client("down")
    return run["saved_step"]


@pytest.mark.parametrize(
    "stack", ["tensorflow", pytest.param("tensorflow==2.14.1", marks=pytest.mark.slow)]
)
def test_a_run_moved_to_a_new_host_ends_with_the_weights_of_an_unbroken_one(
    client, new_host, stack
):
    from_template(client).configure(stack=stack).use(new_host())
    step = stop_midway(client, "--steps", "1000000")

    end = ["--", "--steps", step + 300]
    client.use(new_host())("up")
    assert f"Resuming from step {step}\n" in client("train", "--resume", *end).out
    client("fetch")
    moved = weights(client)
    assert json.loads((client.outputs / "metrics.json").read_text())["accuracy"] >= 0.95
    client("train", "--fresh", *end)
    client("down")
    assert weights(client) == moved


def test_a_replaced_tensorflow_or_missing_cuda_is_caught_by_the_last_check(on_ssh):
    version = "$(python -c 'import site; print(site.getsitepackages()[0])')/tensorflow/__init__.py"
    swap = f'cp "{version}" new && echo "__version__ = \'2.0.0\'" >> new && mv new "{version}"'
    refusal = on_ssh.configure(stack="tensorflow", setup=swap)("up", code=1).err
    assert "TensorFlow 2.0.0 has replaced the stack's 2.22.1" in refusal

    for name in ("check_framework.py", "framework_tensorflow.py"):
        on_ssh.write(name, (ROOT / "recipes/scripts" / name).read_text())
    on_ssh.configure(setup=None, stack="tensorflow")("up", code=1)
    check = 'python check_framework.py "$(cat framework_tensorflow.py)" TensorFlow gpu ""'
    done = on_ssh("ssh", "--", f"CUDA_VISIBLE_DEVICES= {check}", code=1)
    assert "TensorFlow sees no GPU" in done.err


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_outside_the_checkout_it_trains_the_template(client, cleanup, tmp_path, source):
    copy, uv = tmp_path / "source", [find_uv_bin(), "--quiet"]
    skipped = shutil.ignore_patterns(".*", "build", "demo", "tests", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, copy, ignore=skipped)
    if source == "git":
        git = ["git", "-C", copy, "-c", "user.name=t", "-c", "user.email=t@example.com"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
            subprocess.run([*git, *words], check=True)
        package = f"git+{copy.as_uri()}"
    else:
        subprocess.run([*uv, "build", "--wheel", copy], check=True, capture_output=True)
        (package,) = copy.glob("dist/*.whl")
        names = zipfile.ZipFile(package).namelist()
        assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"cloudtrain"}
        shipped = {name.split("/", 1)[1] for name in names}
        for folder in ("cloudtrain", "infra", "recipes", "templates"):
            files = (path for path in (copy / folder).rglob("*") if path.is_file())
            assert {str(f.relative_to(copy)).removeprefix("cloudtrain/") for f in files} <= shipped

    venv = tmp_path / "venv"
    subprocess.run([*uv, "venv", "-p", sys.executable, venv], check=True)
    subprocess.run([*uv, "pip", "install", "-p", venv, package], check=True)
    shutil.rmtree(copy)
    done = subprocess.run(
        "cloudtrain init demo && cd demo && cloudtrain run",
        shell=True,
        cwd=client.folder,
        env={**client.env, "PATH": f"{venv}/bin:{client.env['PATH']}", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    model = client.folder / "demo/outputs/model.keras"
    assert done.returncode == 0 and str(model) in done.stdout and model.exists(), done.stderr


def test_a_detector_is_stopped_resumed_on_a_new_host_and_evaluated(client, new_host):
    from_template(client, "--template", "object-detection").use(new_host())
    assert "cloudtrain train" in client("export", code=1).err
    step = stop_midway(client, "--num_train_steps", "1000000")
    client.use(new_host())("up")
    done = client("train", "--resume", "--", "--num_train_steps", step + 5)
    assert f"Resuming from step {step}\n" in done.out
    result = client.json("evaluate")
    assert result["step"] == step + 5 and 0 <= result["metrics"]["mAP@0.5"] <= 1


@pytest.mark.slow
@pytest.mark.timeout(2400)
@pytest.mark.parametrize("stack", ["object-detection", "object-detection==2.14.1"])
def test_from_photos_to_a_phone_model_that_finds_the_object(client, new_host, tmp_path, stack):
    from_template(client, "--template", "object-detection").configure(stack=stack).use(new_host())
    step = stop_midway(client)
    client.use(new_host())("up")
    assert f"Resuming from step {step}\n" in client("train", "--resume", timeout=1500).out
    assert client.json("evaluate")["metrics"]["mAP@0.5"] >= 0.8
    client("down")

    write_sample_photos(tmp_path / "new", count=1, seed=99)
    (photo,) = (tmp_path / "new").glob("*.jpg")
    exported = client.json("export", "--format", "tflite", "--image", photo)
    assert f"<name>{exported['detections'][0]['label']}<" in photo.with_suffix(".xml").read_text()
    files = {path.name for path in Path(exported["folder"]).iterdir()}
    assert {"model.tflite", "labels.txt", "detections.png"} <= files
    assert client.json("status")["machine"]["state"] == "none"


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_fine_tuning_from_a_checkpoint_given_through_data(client, host, web):
    from_template(client, "--template", "object-detection").use(host)("up")
    client("train", "--", "--num_train_steps", "5")
    client("fetch")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for file in client.outputs.glob("ckpt-*"):
            tar.add(file, f"ssd/checkpoint/ckpt-0{file.suffix}")
    web.files["/ssd.tar.gz"] = archive.getvalue()

    pipeline = client.folder / "pipeline.config"
    lines = 'fine_tune_checkpoint: "pretrained\\\\checkpoint\\\\ckpt-0.index"\n'
    lines += 'fine_tune_checkpoint_type: "detection"\nfine_tune_checkpoint_version: V2\n'
    text = pipeline.read_text().replace("train_config {", "train_config {\n" + lines)
    pipeline.write_text(text)
    assert "pipeline.config" in client("train", "--fresh", code=2).err
    client.configure(data={"pretrained": f"{web.url}/ssd.tar.gz"})
    done = client("train", "--fresh", "--", "--num_train_steps", "3")
    assert "pretrained/checkpoint/ckpt-0" in done.out
    assert client.json("status")["run"]["saved_step"] == 3
    assert pipeline.read_text() == text
    assert (Path(client.json("export")["folder"]) / "saved_model/saved_model.pb").exists()


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_init_adopts_a_tf1_project_and_it_trains_and_resumes(client, host):
    from_template(client, "--template", "object-detection")
    (client.folder / "cloudtrain.yaml").unlink()
    pipeline = client.folder / "pipeline.config"
    pipeline.write_text(pipeline.read_text().replace("ssd_mobilenet_v2_keras", "ssd_mobilenet_v2"))
    assert from_template(client).config["stack"] == "object-detection-tf1"
    client.use(host)("run", "--", "--num_train_steps", "3")
    assert "Resuming from step 3" in client("run", "--", "--num_train_steps", "6").out
    assert client.json("status")["run"]["saved_step"] == 6


def test_mistakes_in_the_pipeline_are_caught_before_renting(client, rig):
    client.env.update(rig.env)
    from_template(client, "--template", "object-detection").configure(machine={"provider": "aws"})
    pipeline = client.folder / "pipeline.config"
    pipeline.write_text(pipeline.read_text().replace("num_classes: 2", "num_classes: 90"))
    assert "num_classes" in client("up", "--yes", code=2).err
    assert rig.calls == []


def test_the_dataset_command_needs_no_project(client):
    write_sample_photos(client.folder / "photos", count=10)
    for file in (client.folder / "photos").glob("*.xml"):
        file.write_text(file.read_text().replace("circle", "圆"))
    client.env["LC_ALL"] = "C"
    assert "圆" in client("dataset", "photos").out
    assert client.json("dataset", "photos", "--validation", "0.5")["val"]["images"] > 2
    assert (client.folder / "data/label_map.pbtxt").exists()


@pytest.mark.slow
@pytest.mark.timeout(2400)
@pytest.mark.parametrize(
    ("card", "stack", "libraries"),
    [
        ("Tesla K80,3.7", "tensorflow", "cudart.so.11.0 cublas.so.11 cusolver.so.11 cudnn.so.8"),
        ("Tesla T4,7.5", "tensorflow", "cudart.so.12 cublas.so.12 cusolver.so.11 cudnn.so.9"),
        ("Tesla T4,7.5", "tensorflow==1.15.5", "cudart.so.10.0 cublas.so.10.0 cudnn.so.7"),
    ],
)
def test_a_gpus_packages_install_and_load_but_a_sham_gpu_fails_the_check(
    client, new_host, card, stack, libraries
):
    host = new_host(lambda sandbox: sandbox.add_driver([f"{card},16384\n"]))
    from_template(client).configure(stack=stack).use(host)
    if "==1." in stack:
        client.configure(requirements=None)
    assert "TensorFlow sees no GPU" in client("up", code=1, timeout=2000).err

    load = "import ctypes, sys; [ctypes.CDLL(f'lib{name}') for name in sys.argv[1:]]"
    client("ssh", "--", "python", "-c", load, *libraries.split())
    assert "/env/" in client.remote("echo $LD_LIBRARY_PATH")
    if "==1." not in stack:
        assert "/env/" in client.remote("which ptxas")
        assert "Held-out accuracy" in client.remote(
            "CUDA_VISIBLE_DEVICES= python train.py --steps 20"
        )
