"""The command line. `train` takes the flags of the API's own trainers."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

# These steer only the stock trainers' logging and their evaluation.
IGNORED_SWITCHES = ("alsologtostderr", "logtostderr", "eval_on_train_data", "eval_training_data")
IGNORED_VALUES = (
    "eval_timeout",
    "max_eval_retries",
    "sample_1_of_n_eval_examples",
    "sample_1_of_n_eval_on_train_examples",
    "verbosity",
)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m cloudtrain_detection")
    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser("train", help="train, or carry on training", allow_abbrev=False)
    evaluate = commands.add_parser("evaluate", help="measure a checkpoint's COCO mAP")
    export = commands.add_parser("export", help="turn a checkpoint into a model for an app")
    commands.add_parser("check", help="see whether the API works here")
    install = commands.add_parser("install-api", help="install your own copy of the API")

    for command in (train, evaluate, export):
        command.add_argument("--pipeline_config_path", type=Path, required=True, metavar="FILE")
    for command in (evaluate, export):
        command.add_argument("--checkpoint", type=Path, required=True, metavar="PREFIX")
    _add_training_flags(train)
    evaluate.add_argument("--result", type=Path, required=True, metavar="FILE")
    export.add_argument("--format", choices=["saved-model", "tflite"], required=True)
    export.add_argument("--output", type=Path, required=True, metavar="DIR")
    export.add_argument("--image", type=Path, metavar="FILE", help="try the model on this photo")
    install.add_argument("source", help="a folder, or git+URL@commit")
    return parser.parse_args()


def _add_training_flags(train: argparse.ArgumentParser) -> None:
    outputs = os.environ.get("CLOUDTRAIN_OUTPUT_DIR") or "outputs"
    train.add_argument("--model_dir", "--train_dir", type=Path, default=outputs, metavar="DIR")
    train.add_argument("--num_train_steps", type=positive, metavar="N", help="over every resume")
    train.add_argument("--checkpoint_every_n", type=positive, default=1000, metavar="STEPS")
    train.add_argument("--checkpoint_every_secs", type=positive, default=600, metavar="SECONDS")
    train.add_argument("--num_workers", type=positive, help=argparse.SUPPRESS)
    train.add_argument("--checkpoint_dir", help=argparse.SUPPRESS)
    _add_switch(train, "record_summaries", default=True)
    _add_switch(train, "use_tpu", default=False)
    for name in IGNORED_SWITCHES:
        _add_switch(train, name, default=False)
    for name in IGNORED_VALUES:
        train.add_argument(f"--{name}", help=argparse.SUPPRESS)


def _add_switch(parser: argparse.ArgumentParser, name: str, default: bool) -> None:
    """As absl spells them: --name, --name=false and --noname."""
    hidden = argparse.SUPPRESS
    parser.add_argument(
        f"--{name}", type=boolean, nargs="?", const=True, default=default, help=hidden
    )
    parser.add_argument(f"--no{name}", dest=name, action="store_false", help=hidden)


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise argparse.ArgumentTypeError("must be true or false")
    return text.lower() in ("true", "t", "1")


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number, at least 1")
    return int(text)
