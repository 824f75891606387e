"""Lets the API, last updated for TensorFlow 2.11 or so, run on the one that is installed."""

from __future__ import annotations

import importlib
import logging
import os
import sys
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

from . import noise
from .errors import UserError, cause

# The API imports these at once, but few models use them.
OPTIONAL = {
    "lvis": ("LVIS metrics", ("eval", "lvis", "results")),
    "tensorflow_io": ("DeepMAC's colour loss", ()),
}


def load() -> None:
    """Import TensorFlow and all of the API that training needs."""
    try:
        noise.reduce()
        if find_spec("tf_keras"):
            os.environ["TF_USE_LEGACY_KERAS"] = "1"
        _stand_in_for_optional_packages()
        if not is_tf1():
            _use_keras_2()
            _restore_moved_names()
        importlib.import_module(f"object_detection.model_lib{'' if is_tf1() else '_v2'}")
        # The API hides this import's failure, and fails much later with a NameError.
        importlib.import_module("pycocotools.cocoeval")
    except (ImportError, AttributeError, TypeError) as error:
        if os.environ.get("CLOUDTRAIN_DEBUG"):
            raise
        raise UserError(
            f"The Object Detection API doesn't load: {cause(error)}\n"
            "Check that `requirements` replaces none of the stack's packages, "
            "then run `cloudtrain up` again."
        ) from error
    logging.getLogger("tensorflow").setLevel(logging.WARNING)


def is_tf1() -> bool:
    import tensorflow as tf

    return str(tf.__version__).startswith("1.")


def _use_keras_2() -> None:
    """The EfficientDet and ResNet extractors import Keras by name, and use its private parts."""
    package = "tf_keras" if find_spec("tf_keras") else "keras"
    keras: Any = importlib.import_module(package)
    applications: Any = importlib.import_module(f"{package}.applications")
    backend, resnet = (
        importlib.import_module(f"{package}.src.{name}")
        for name in ("backend", "applications.resnet")
    )
    keras.backend.is_tpu_strategy = backend.is_tpu_strategy
    applications.resnet.ResNet = resnet.ResNet
    sys.modules.update({"keras": keras, "keras.applications": applications})


def _restore_moved_names() -> None:
    import tensorflow.compat.v1 as tf1
    from tensorflow.python.ops import control_flow_ops

    for name in ("Assert", "case", "cond", "while_loop"):  # for tf-slim
        if not hasattr(control_flow_ops, name):
            setattr(control_flow_ops, name, getattr(tf1, name))
    if not find_spec("tensorflow_estimator"):
        modes = SimpleNamespace(TRAIN="train", EVAL="eval", PREDICT="infer")
        tf1.estimator = SimpleNamespace(ModeKeys=modes)


class _Missing(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that look through sys.modules ask for these
            raise AttributeError(name)
        package = self.__name__.split(".")[0]

        def refuse(*args: Any, **kwargs: Any) -> None:
            raise UserError(f"For {OPTIONAL[package][0]}, add {package} to your `requirements`.")

        if name.islower():
            refuse()
        return type(name, (), {"__new__": refuse})  # the API subclasses some on import


def _stand_in_for_optional_packages() -> None:
    for package, (_, modules) in OPTIONAL.items():
        if not find_spec(package):
            sys.modules[package] = _Missing(package)
            for module in modules:
                setattr(sys.modules[package], module, _Missing(f"{package}.{module}"))
