"""Writes the samples in distributed/. Run it with `torchrun --standalone --nproc-per-node 2`.

Last run with torch 2.14.1, transformers 5.27.1 and accelerate 1.16.0. It downloads nothing.
"""

import os
import shutil
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor


def sharded():
    weights = distribute_tensor(torch.arange(8.0), init_device_mesh("cpu", (2,)), [Shard(0)])
    dcp.save({"model": {"weights": weights}, "step": 1200}, checkpoint_id="sharded")
    dcp.save({"weights": weights}, checkpoint_id="stepless")
    dcp.save(
        {"weights": weights, "app": {"step": 7}}, checkpoint_id="by-rank", use_collectives=False
    )
    as_safetensors = dcp.filesystem.SerializationFormat.SAFETENSORS
    writer = dcp.FileSystemWriter("safetensors", serialization_format=as_safetensors)
    dcp.save({"weights": weights}, storage_writer=writer)


def trainer():
    sizes = {"vocab_size": 4, "n_positions": 4, "n_embd": 2, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    arguments = transformers.TrainingArguments(
        "trainer", max_steps=2, save_steps=2, report_to=[], use_cpu=True, optim="sgd"
    )
    data = [{"input_ids": [1, 2], "labels": [1, 2]}] * 4
    model = transformers.GPT2LMHeadModel(config)
    transformers.Trainer(model, arguments, train_dataset=data).train()


if __name__ == "__main__":
    target = Path(__file__).resolve().parent / "distributed"
    torch.distributed.init_process_group("gloo")
    if torch.distributed.get_rank() == 0:
        shutil.rmtree(target, ignore_errors=True)
        target.mkdir()
    torch.distributed.barrier()
    os.chdir(target)  # the metadata records the path as it was given
    sharded()
    trainer()
    torch.distributed.destroy_process_group()
