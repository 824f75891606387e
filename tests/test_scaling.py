"""The templates on several devices and machines, all of them on this CPU."""

import json
import os
import re
import shutil
import subprocess

import pytest

from cloudtrain.checkpoints import newest, survey
from tests.ranks import SPLIT_CPU, free_ports, tf_configs, weight_gap
from tests.real_frameworks import ROOT, framework_python, tensorflow_python
from tests.rig.waiting import wait_for
from tests.test_tensorflow import from_template

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROUNDING = 1e-4  # a step moves a weight by up to 3e-3
FOREVER = ("--steps", 10**6, "--save-every", 10**6, "--log-every", 7)


class Torch:
    template, model = "pytorch", "model.pt"
    # A layer with random state and one with running statistics.
    layers = ("nn.Flatten(),", "nn.BatchNorm2d(64), nn.Flatten(), nn.Dropout(0.3),")

    def __init__(self):
        self.python = framework_python(
            "torch==2.14.1", ROOT / "templates/pytorch/requirements.txt", "tensorboard"
        )

    def launchers(self, machines, devices):
        if machines == devices == 1:
            return [([self.python], {})]
        shared = {
            "PET_NNODES": machines,
            "PET_NPROC_PER_NODE": devices,
            "PET_MASTER_ADDR": "127.0.0.1",
            "PET_MASTER_PORT": free_ports(1)[0],
            "GLOO_SOCKET_IFNAME": "lo",
        }
        torchrun = [self.python.with_name("torchrun")]
        return [(torchrun, shared | {"PET_NODE_RANK": rank}) for rank in range(machines)]


class Keras:
    template, model = "keras", "model.keras"
    layers = (
        "keras.layers.Flatten(),",
        "keras.layers.BatchNormalization(), keras.layers.Flatten(), keras.layers.Dropout(0.3),",
    )

    def __init__(self, python):
        self.python = python

    def launchers(self, machines, devices):
        command = [self.python, SPLIT_CPU, devices] if devices > 1 else [self.python]
        return [(command, {"TF_CONFIG": config}) for config in tf_configs(machines)]


@pytest.fixture(scope="module", params=["pytorch", "keras3", "keras2"])
def engine(request):
    if request.param == "pytorch":
        return Torch()
    if request.param == "keras3":
        return Keras(tensorflow_python())
    lock = ROOT / "recipes/locks/tensorflow-2.14.1.txt"
    return Keras(framework_python(lock, ROOT / "templates/keras/requirements.txt"))


class Job:
    """The script on machines that share no folder."""

    def __init__(self, engine, script, folder, arguments, machines=1, devices=1, checkpoint=None):
        self.folders = [folder / f"machine{rank}" for rank in range(machines)]
        self.outputs = self.folders[0] / "outputs"
        self.model = self.outputs / engine.model
        environment = {k: v for k, v in os.environ.items() if not k.startswith("CLOUDTRAIN_")}
        environment |= {"NO_GCE_CHECK": "true", "CUDA_VISIBLE_DEVICES": ""}
        if checkpoint:
            environment["CLOUDTRAIN_CHECKPOINT"] = checkpoint
        self.processes = []
        launchers = engine.launchers(machines, devices)
        for place, (command, variables) in zip(self.folders, launchers, strict=True):
            place.mkdir(parents=True)
            with (place / "errors").open("w") as errors:
                process = subprocess.Popen(
                    list(map(str, [*command, script, *arguments])),
                    cwd=place,
                    env={name: str(value) for name, value in (environment | variables).items()},
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    text=True,
                )
            self.processes.append(process)

    def finish(self, *codes):
        self.log, *others = (process.stdout.read() for process in self.processes)
        ended = {process.wait() for process in self.processes}
        self.errors = "".join((place / "errors").read_text() for place in self.folders)
        assert ended <= set(codes or [0]), self.errors
        assert not any(others)
        assert not any((place / "outputs").exists() for place in self.folders[1:])
        return self

    def stop(self, rank):
        """Signals one machine alone, the furthest that signals can lie apart."""
        assert self.processes[0].stdout.readline().startswith("step 7 ")
        self.processes[rank].terminate()
        self.finish(143, 1)  # torchrun exits 1 whatever its workers do
        (saved,) = survey(self.outputs)
        assert self.log.endswith(f"Stopped and saved at step {saved.step}\n")
        return saved.step, self.outputs / saved.path

    def end(self):
        for process in self.processes:
            with process:
                process.terminate()
                try:
                    process.wait(60)
                except subprocess.TimeoutExpired:
                    process.kill()


@pytest.fixture
def script(engine, tmp_path):
    copy = tmp_path / "train.py"
    copy.write_text((ROOT / "templates" / engine.template / "train.py").read_text())
    return copy


@pytest.fixture
def start(engine, script, tmp_path, cleanup):
    def start(name, *arguments, **layout):
        job = Job(engine, script, tmp_path / name, arguments, **layout)
        cleanup.callback(job.end)
        return job

    return start


def losses(job):
    return [float(loss) for loss in re.findall(r"^step \d+ loss (\d\.\d{4})$", job.log, re.M)]


def test_several_devices_or_machines_learn_what_one_does(engine, start):
    # An odd batch, so the shares differ in size.
    flags = ("--steps", 300, "--batch-size", 63, "--log-every", 10, "--save-every", 70)
    one = start("one", *flags).finish()
    assert json.loads((one.outputs / "metrics.json").read_text())["accuracy"] >= 0.95
    assert [each.step for each in survey(one.outputs) if each.resumable] == [300, 280, 210]
    assert len(losses(one)) == 30 and list(one.outputs.glob("tensorboard/events.*"))
    for layout in ("devices", "machines"):
        several = start(layout, *flags, **{layout: 2}).finish()
        assert losses(several) == pytest.approx(losses(one), abs=2e-4)
        # Never equal, which shows that the sums were split.
        assert 0 < weight_gap(engine.python, one.model, several.model) < ROUNDING


@pytest.mark.parametrize("signalled", [0, 1])
def test_machines_stop_together_and_resume_on_another_layout(engine, start, signalled):
    step, checkpoint = start("stopped", *FOREVER, machines=2).stop(signalled)
    end = ("--steps", step + 50)
    resumed = start("resumed", *end, devices=1 + 2 * signalled, checkpoint=checkpoint).finish()
    assert resumed.log.startswith(f"Resuming from step {step}\n")
    unbroken = start("unbroken", *end).finish()
    assert weight_gap(engine.python, resumed.model, unbroken.model) < ROUNDING


@pytest.mark.parametrize("layout", ["devices", "machines"])
def test_a_resume_is_exact_with_dropout_and_batch_norm(engine, script, start, layout, request):
    old, new = engine.layers
    allowed = 0
    if "keras2" in request.node.name:
        # It can't restore Dropout's random state, and saves the mean of the devices' statistics.
        new, allowed = new.replace("Dropout(0.3)", "Dropout(0.0)"), 1e-5
    assert old in script.read_text()
    script.write_text(script.read_text().replace(old, new))

    two = {layout: 2}
    step, checkpoint = start("stopped", *FOREVER, **two).stop(-1)
    end = ("--steps", step + 30)
    resumed = start("resumed", *end, **two, checkpoint=checkpoint).finish()
    unbroken = start("unbroken", *end, **two).finish()
    assert newest(survey(resumed.outputs)).step == step + 30
    assert weight_gap(engine.python, resumed.model, unbroken.model) <= allowed


def test_a_batch_too_small_to_share_is_refused(start):
    job = start("small", "--batch-size", 1, devices=2).finish(1)
    assert "--batch-size must be at least 2" in job.errors


def snippet(word, folder):
    """The one example in the manual that has this word."""
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/scaling.md").read_text(), re.S)
    (code,) = (example for example in examples if word in example)
    path = folder / f"{word}.py"
    path.write_text(code)
    return path


def run_example(engine, path, devices, **variables):
    ((command, settings),) = engine.launchers(1, devices)
    environment = os.environ | {"NO_GCE_CHECK": "true"} | settings | variables
    done = subprocess.run(
        list(map(str, [*command, path])),
        env={name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_manuals_data_parallel_examples_run(tmp_path):
    run_example(Torch(), snippet("DistributedSampler", tmp_path), 2)
    keras = Keras(tensorflow_python())
    assert "Epoch 3/3" in run_example(keras, snippet("MirroredStrategy", tmp_path), 2)


def test_the_manuals_sharded_model_resumes_on_more_processes(tmp_path):
    example, first, second = snippet("fully_shard", tmp_path), tmp_path / "a", tmp_path / "b"
    run_example(Torch(), example, 2, CLOUDTRAIN_OUTPUT_DIR=first)
    resume = {"CLOUDTRAIN_OUTPUT_DIR": second, "CLOUDTRAIN_CHECKPOINT": first / "step-10"}
    run_example(Torch(), example, 3, **resume)
    assert [folder.name for folder in second.iterdir()] == ["step-20"]
    assert len(list(second.glob("step-20/*.distcp"))) == 3


def test_the_pytorch_template_moves_to_a_new_host_and_ends_with_the_same_weights(
    client, new_host, tmp_path
):
    from_template(client, "--template", "pytorch").use(new_host())("up")
    client("train", "--detach", "--", "--steps", 10**6)
    wait_for(lambda: (client.json("status")["run"]["step"] or 0) > 0, "a step", 400)
    run = client.json("stop")
    step = run["saved_step"]
    assert run["state"] == "stopped"
    assert f"Stopped and saved at step {step}\n" in client("logs").out
    client("down")

    end = ["--", "--steps", step + 300]
    client.use(new_host())("up")
    assert f"Resuming from step {step}\n" in client("train", "--resume", *end).out
    client("fetch")
    moved = shutil.copy(client.outputs / "model.pt", tmp_path / "moved.pt")
    client("train", "--fresh", *end)
    client("down")
    assert weight_gap(Torch().python, moved, client.outputs / "model.pt") == 0
