"""`init` in a folder with code."""

import json

import pytest
import yaml

from cloudtrain import Project
from cloudtrain.config import load_config

DDP = "import torch\nimport torch.distributed as dist\n"
KERAS_ON_JAX = 'import os\nos.environ["KERAS_BACKEND"] = "jax"\nimport keras, tensorflow'
NOTEBOOK = json.dumps({"cells": [{"source": ["import paddle\n"]}]}, indent=1)
PROJECT = '[project]\nname = "x"\ndependencies = ["flax"]'


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train.py": "import os, torch.nn as nn"}, {"stack": "pytorch"}),
        ({"train.py": "from tensorflow import keras"}, {"stack": "tensorflow"}),
        ({"train.py": "import keras"}, {"stack": "tensorflow"}),
        ({"train.py": "import tensorflow as tf\nimport jax.numpy as jnp"}, {"stack": "jax"}),
        ({"train.py": "# import torch\nimport torchless"}, {"stack": "none"}),
        ({"train.py": "from transformers import Trainer"}, {"stack": "pytorch"}),
        ({"train.py": "import transformers, tensorflow"}, {"stack": "tensorflow"}),
        ({"train.py": "import torch", "export.py": "import tensorflow"}, {"stack": "pytorch"}),
        ({"train.py": "import net", "src/net/model.py": "import paddle"}, {"stack": "paddle"}),
        ({"train.py": "import torch", "pipeline.config": "params { x: 1 }"}, {"stack": "pytorch"}),
        ({"train.py": "import torch", "pipeline.config": "[model]\nx = 1"}, {"stack": "pytorch"}),
        ({"train.py": KERAS_ON_JAX}, {"stack": "jax"}),
        ({"a.ipynb": NOTEBOOK}, {"stack": "paddle"}),
        ({"train.py": DDP}, {"stack": "pytorch", "run": "torchrun train.py"}),
        ({"train.py": f"{DDP}mp.spawn(main)"}, {"stack": "pytorch"}),
        ({"train.py": f"{DDP}import lightning as L"}, {"stack": "pytorch"}),
        (
            {"setup.py": "", "test_train.py": "", "tools/finetune.py": "import timm"},
            {"stack": "pytorch", "run": "python tools/finetune.py"},
        ),
        (
            {"train.py": "import keras", "requirements.txt": "keras\ntorch"},
            {
                "stack": "pytorch",
                "requirements": "requirements.txt",
                "env": {"KERAS_BACKEND": "torch"},
            },
        ),
        (
            {"train.py": "", "pyproject.toml": PROJECT},
            {"stack": "jax", "requirements": "pyproject.toml"},
        ),
        ({"train.py": "", "pyproject.toml": "[tool.ruff]"}, {"stack": "none"}),
        (
            {"train.py": "import torch", "requirements.txt": "torch==1.4.0"},
            {"stack": "none", "requirements": "requirements.txt"},
        ),
    ],
)
def test_the_guess(client, monkeypatch, files, expected):
    monkeypatch.setenv("CLOUDTRAIN_HOME", client.env["CLOUDTRAIN_HOME"])
    for name, text in files.items():
        client.write(name, text)
    Project.init(client.folder)
    file = client.folder / "cloudtrain.yaml"
    assert yaml.safe_load(file.read_text()) == {"run": "python train.py"} | expected
    assert "a.ipynb" in files or load_config(file).stack == expected["stack"]


def test_it_says_what_it_guessed_and_why(client):
    client.write("train.py", DDP)
    client.write("requirements.txt", "torch==2.5.1")
    said = " ".join(client("init").err.split())
    assert "run: torchrun train.py" in said and "written for torch.distributed" in said
    assert "stack: pytorch (train.py imports torch; the version follows torch==2.5.1)" in said
    assert "Installing PyTorch 2.5.1" in client("up", "--dry-run").out


@pytest.mark.parametrize("text", [b"model { ssd {", "model { ssd { } }".encode("utf-16")])
def test_a_detectors_config_with_a_mistake_is_adopted_and_then_refused(client, text):
    client.write("pipeline.config", text)
    assert "stack: object-detection " in client("init").err
    assert "pipeline.config" in client("up", "--dry-run", code=2).err


def test_a_template_that_is_left_out_is_named(client):
    client.write("train.py", "import jax")
    assert "the pytorch template is left out" in client("init", "--template", "pytorch").err
    assert "#   provider: aws" in (client.folder / "cloudtrain.yaml").read_text()


def test_a_pyproject_that_cant_be_read_is_named(client):
    client.write("train.py")
    client.write("pyproject.toml", PROJECT.replace("]", "", 1))
    assert "or is not valid TOML" in " ".join(client("init").err.split())


def test_a_tf1_model_on_the_tf2_stack_is_refused_before_renting(client):
    client.write("pipeline.config", 'model { ssd { feature_extractor { type: "ssd_old" } } }')
    client.configure(run="true --pipeline_config_path pipeline.config", stack="object-detection")
    assert "stack: object-detection-tf1" in " ".join(client("up", "--dry-run", code=2).err.split())
