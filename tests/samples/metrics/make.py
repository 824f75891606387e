"""Writes the samples beside it with the real frameworks: a `log`, and event files in `outputs`.

python -m tests.samples.metrics.make keras3 | keras2 | template | detection2 | detection1
python -m tests.samples.metrics.make trainer PYTHON    (with torch, transformers, tensorboard)
python -m tests.samples.metrics.make lightning PYTHON  (with torch and lightning, no tensorboard)

Last run with TensorFlow 2.22.1 and 1.15.5, Keras 3.16.0, tf-keras 2.22.0, torch 2.13.0,
transformers 5.27.1 and lightning 2.6.6.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cloudtrain.dataset import convert
from cloudtrain.dataset.sample import write_sample_photos
from tests.real_detection import CURRENT, ROOT, TF1, detection_python
from tests.real_frameworks import tensorflow_python

KERAS = """
import sys, time, numpy as np, {package} as keras
keras.utils.set_random_seed(0)
x = np.random.rand(96, 4).astype("float32")
y = x.sum(1)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse", metrics=["mae"])
verbose = int(sys.argv[1])
board = keras.callbacks.TensorBoard(
    "outputs", write_graph=False, update_freq="batch" if verbose == 2 else "epoch"
)
slow = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: time.sleep(0.03))
model.fit(x, y, 8, 3, verbose, [board, slow], validation_data=(x, y + 5))
model.evaluate(x, y + 9, 8, verbose=verbose)
model.predict(x)
"""
TRAINER = """
import transformers
transformers.set_seed(0)
sizes = dict(vocab_size=4, n_positions=4, n_embd=2, n_layer=1, n_head=1)
config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
arguments = transformers.TrainingArguments(
    "outputs", max_steps=40, logging_steps=10, eval_strategy="steps", eval_steps=20,
    save_strategy="no", learning_rate=0.02, report_to=["tensorboard"], use_cpu=True,
)
data = [{"input_ids": [1, 2], "labels": [1, 2]}] * 32
model = transformers.GPT2LMHeadModel(config)
transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data).train()
"""
LIGHTNING = """
import lightning, torch
lightning.seed_everything(0)
class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        self.log("train_loss", loss := self.layer(batch).square().mean(), prog_bar=True)
        return loss
    def validation_step(self, batch):
        self.log("val_loss", self.layer(batch).square().mean() + 5, prog_bar=True)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)
data = torch.utils.data.DataLoader(torch.ones(8, 1))
lightning.Trainer(
    default_root_dir="outputs", max_epochs=3, log_every_n_steps=2, accumulate_grad_batches=2,
    callbacks=[lightning.pytorch.callbacks.TQDMProgressBar()], enable_model_summary=False,
).fit(Line(), data, data)
"""
# Without the records that hold the graph, which are megabytes.
LARGEST_RECORD = 50_000


def sample(name, *command, prepare=lambda folder: None):
    target = Path(__file__).parent / name
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch))
        quiet = {"TF_CPP_MIN_LOG_LEVEL": "3", "NO_GCE_CHECK": "true", "HF_HUB_OFFLINE": "1"}
        env = os.environ | quiet | {"PYTHONUNBUFFERED": "1"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, cwd=scratch, env=env, **pipes)
        assert not done.returncode, done.stdout.decode()
        log = done.stdout.replace(os.fsencode(scratch), b"/project")
        environment = re.escape(bytes(Path(command[0]).parent.parent))
        (target / "log").write_bytes(re.sub(environment, b"/environment", log))
        for table in Path(scratch).glob("outputs/**/metrics.csv"):
            (target / table.parent.relative_to(scratch)).mkdir(parents=True)
            shutil.copyfile(table, target / table.relative_to(scratch))
        for number, file in enumerate(sorted(Path(scratch).glob("outputs/**/*.tfevents.*"))):
            # The names hold this computer's.
            folder = re.sub(r"runs/.*", "runs/first", str(file.parent.relative_to(scratch)))
            (target / folder).mkdir(parents=True, exist_ok=True)
            (target / folder / f"events.out.tfevents.{number}").write_bytes(b"".join(small(file)))


def small(file):
    with file.open("rb") as stream:
        while header := stream.read(12):
            record = header + stream.read(int.from_bytes(header[:8], "little") + 4)
            if len(record) <= LARGEST_RECORD:
                yield record


def keras(name, python, package):
    for verbose in "12":
        sample(f"{name}-verbose{verbose}", python, "-c", KERAS.format(package=package), verbose)


def detection(name, version):
    def prepare(folder):
        write_sample_photos(folder / "photos")
        convert(folder / "photos", folder / "data")
        config = (ROOT / "templates/object_detection/pipeline.config").read_text()
        config = config.replace("_v2_keras", "_v2") if version == TF1 else config
        (folder / "pipeline.config").write_text(config)

    options = ["--pipeline_config_path", "pipeline.config", "--num_train_steps", "110"]
    launcher = [detection_python(version), "-m", "cloudtrain_detection", "train"]
    sample(name, *launcher, *options, prepare=prepare)


MAKERS = {
    "keras3": lambda: keras("keras3", tensorflow_python(), "keras"),
    "keras2": lambda: keras("keras2", detection_python(), "tf_keras"),
    "template": lambda: sample("template", tensorflow_python(), ROOT / "templates/keras/train.py"),
    "detection2": lambda: detection("detection2", CURRENT),
    "detection1": lambda: detection("detection1", TF1),
    "trainer": lambda python: sample("trainer", python, "-c", TRAINER),
    "lightning": lambda python: sample("lightning", python, "-c", LIGHTNING),
}

if __name__ == "__main__":
    MAKERS[sys.argv[1]](*sys.argv[2:])
