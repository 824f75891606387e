"""Decides where training starts and ends."""

from __future__ import annotations

import argparse

from . import checkpoints, devices, pipeline, stopping
from .compatibility import is_tf1
from .errors import UserError


def train(args: argparse.Namespace) -> int:
    if args.checkpoint_dir:
        raise UserError("--checkpoint_dir asks for an evaluation. Run `cloudtrain evaluate`.")
    if args.use_tpu:
        raise UserError("TPUs aren't supported. Leave out --use_tpu.")
    args.num_workers = devices.machines(args.num_workers)
    if args.num_workers > 1 and is_tf1():
        raise UserError(
            f"TensorFlow 1 trains on one machine, and this job has {args.num_workers}. "
            "Use one, or a TensorFlow 2 model with `stack: object-detection`."
        )
    config = pipeline.read(args.pipeline_config_path)
    last = args.num_train_steps or config.train_config.num_steps
    if not last:
        raise UserError("Set `num_steps` in `train_config`, or pass --num_train_steps.")
    config.train_config.num_steps = last

    if is_tf1():
        from . import tf1

        run = tf1.train
    else:
        from . import tf2_train

        run = tf2_train.train

    resume = checkpoints.to_resume(args.model_dir)
    first = checkpoints.step(resume) if resume else 0
    if first >= last:
        print(f"Already trained to step {first}. To go on, pass a greater --num_train_steps.")
        return 0
    args.model_dir.mkdir(parents=True, exist_ok=True)
    if resume:
        checkpoints.point_to(resume, args.model_dir)
        print(f"Resuming from step {first}")
    print(f"Training to step {last}")
    # The stock TensorFlow 2 trainer's checkpoint of step 0 may hold no weights.
    reached = run(config, args, resume if first else None)
    if reached < last:
        print(f"Stopped and saved at step {reached}")
        return stopping.EXIT_CODE
    print(f"Finished and saved at step {reached}")
    return 0
