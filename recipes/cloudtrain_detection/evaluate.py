"""Scores one checkpoint by the COCO rules."""

from __future__ import annotations

import contextlib
import io
import json
import math
import re
from pathlib import Path
from typing import Any

from . import checkpoints, pipeline
from .compatibility import is_tf1
from .errors import UserError

FIGURE = re.compile(r"Detection(Boxes|Masks)_(?:Precision|Recall)/(.+)")


def evaluate(config_path: Path, prefix: Path, result: Path) -> None:
    config = pipeline.read(config_path)
    step = checkpoints.step(prefix)
    _ask_for_coco(config)
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its own table
        if is_tf1():
            from . import tf1

            figures = tf1.evaluate(config, prefix)
        else:
            from . import tf2_evaluate

            figures = tf2_evaluate.evaluate(config, prefix)
    result.parent.mkdir(parents=True, exist_ok=True)
    result.write_text(json.dumps({"step": step, "metrics": _plain(figures)}, indent=2) + "\n")


def _ask_for_coco(config: Any) -> None:
    if not config.eval_input_reader:
        raise UserError("There is no data to evaluate on. Add an `eval_input_reader`.")
    reader, settings = config.eval_input_reader[0], config.eval_config
    reader.num_epochs = 1
    reader.label_map_path = reader.label_map_path or config.train_input_reader.label_map_path
    masks = [name for name in settings.metrics_set if name == "coco_mask_metrics"]
    settings.metrics_set[:] = ["coco_detection_metrics", *masks]
    settings.num_visualizations = 0  # the API draws with calls that Pillow has dropped
    settings.batch_size = 1  # the API drops a last batch that isn't full


def _plain(figures: dict[str, Any]) -> dict[str, float]:
    metrics = {}
    for key, value in figures.items():
        match = FIGURE.fullmatch(key)
        # COCO gives -1 where the data has no object of that size.
        if match and math.isfinite(value) and value >= 0:
            name = match[2].replace("@.50IOU", "@0.5").replace("@.75IOU", "@0.75")
            name = re.sub(r"[()]", "", name)
            metrics[name if match[1] == "Boxes" else f"mask {name}"] = float(value)
    if "mAP" not in metrics:
        raise UserError(
            "The evaluation data has no boxes of the label map's classes. "
            "Check that it was made with this label map."
        )
    return dict(sorted(metrics.items(), key=lambda item: (" " in item[0], item[0][0] != "m")))
