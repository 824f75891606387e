from __future__ import annotations

import argparse
import io
import os
import sys

from . import arguments, compatibility, stopping
from .errors import UserError, cause


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    args = arguments.parse()
    try:
        if args.command == "install-api":
            from .install import install

            install(args.source)
            return 0
        stopping.exit_at_once()
        compatibility.load()
        return _run(args)
    except UserError as error:
        print(error, file=sys.stderr)
        return 1


def _run(args: argparse.Namespace) -> int:
    # All of these need the adaptations in place before they are imported.
    import tensorflow as tf

    from .evaluate import evaluate
    from .export import export
    from .train import train

    try:
        if args.command == "train":
            return train(args)
        if args.command == "evaluate":
            evaluate(args.pipeline_config_path, args.checkpoint, args.result)
        elif args.command == "export":
            export(args.pipeline_config_path, args.checkpoint, args.format, args.output, args.image)
        else:
            print(f"The Object Detection API works with TensorFlow {tf.__version__}")
    except (tf.errors.OpError, ValueError, RuntimeError, OSError) as error:
        # The API reports mistakes in the config and in the data as these.
        if os.environ.get("CLOUDTRAIN_DEBUG"):
            raise
        advice = f"Check {args.pipeline_config_path} and the files that it names."
        if isinstance(error, tf.errors.ResourceExhaustedError):
            advice = "If memory ran out, lower `batch_size` or the image size."
        raise UserError(
            f"Can't {args.command}: {cause(error)}\n"
            f"{advice} Set CLOUDTRAIN_DEBUG=1 to see the whole error."
        ) from error
    return 0


if __name__ == "__main__":
    sys.exit(main())
