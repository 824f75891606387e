"""Reads pipeline.config and the label map."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from google.protobuf import text_format
from object_detection.protos import pipeline_pb2
from object_detection.utils import label_map_util

from .errors import UserError


def read(path: Path) -> Any:
    config = pipeline_pb2.TrainEvalPipelineConfig()
    try:
        text_format.Merge(path.read_text(encoding="utf-8-sig"), config)
    except (OSError, UnicodeError, text_format.ParseError) as error:
        raise UserError(f"Can't read {path}: {error}\nCorrect it and try again.") from error
    if not config.model.WhichOneof("model"):
        raise UserError(f"{path} describes no model. Add a `model` section.")
    return config


def write(config: Any, folder: Path) -> Path:
    path = folder / "pipeline.config"
    path.write_text(text_format.MessageToString(config), encoding="utf-8")
    return path


def model(config: Any) -> Any:
    """The `ssd`, `faster_rcnn` or `center_net` section."""
    return getattr(config.model, config.model.WhichOneof("model"))


def labels(config: Any) -> list[str]:
    """The name of each class, starting with id 1."""
    readers = [config.train_input_reader, *config.eval_input_reader]
    paths = [reader.label_map_path for reader in readers if reader.label_map_path]
    if not paths:
        raise UserError("The classes have no names. Set `label_map_path` in the pipeline config.")
    found = label_map_util.create_category_index_from_labelmap(paths[0])
    ids = range(1, model(config).num_classes + 1)
    return [found[number]["name"] if number in found else "???" for number in ids]
