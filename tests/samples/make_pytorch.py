"""Writes the samples in pytorch/ with the real libraries.

Last run with torch 2.13.0, lightning 2.6.6, safetensors 0.8.0, transformers 5.27.1,
accelerate 1.16.0 and peft 0.22.0. It downloads nothing.
"""

import os
import shutil
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import lightning
import peft
import safetensors.torch
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint


def torch_files():
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).backward()
    optimizer.step()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": 1200}

    torch.save(state, "trained.pt")
    torch.save(state, "protocol5.pt", pickle_protocol=5)
    torch.save(state, "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save({"state_dict": model.state_dict(), "meta": {"iter": 70000}}, "nested.pt")
    torch.save(model.state_dict(), "weights.pt")
    torch.save(model, "module.pt")
    torch.save(torch.arange(4.0), "tensor.pt")
    torch.jit.script(model).save("script.pt")
    with suppress(Exception):
        torch.save({**state, "schedule": lambda step: 1}, "unpicklable.pt")
    torch.serialization.set_crc32_options(False)
    torch.save(state, "no-crc.pt")
    torch.serialization.set_crc32_options(True)

    safetensors.torch.save_file(model.state_dict(), "weights.safetensors")
    mixed = {"a": torch.ones(3, dtype=torch.bfloat16), "b": torch.ones(0), "c": torch.tensor(True)}
    safetensors.torch.save_file(mixed, "trained.safetensors", {"step": "1200"})


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def lightning_files():
    saver = ModelCheckpoint("lightning", save_last=True, save_top_k=-1)
    trainer = lightning.Trainer(max_epochs=2, logger=False, callbacks=[saver])
    trainer.fit(Lit(), torch.utils.data.DataLoader(torch.ones(3, 2)))


def tiny_transformer():
    sizes = {"vocab_size": 4, "n_positions": 4, "n_embd": 2, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def train(model, folder, **options):
    arguments = transformers.TrainingArguments(
        folder, max_steps=2, save_steps=2, report_to=[], use_cpu=True, **options
    )
    data = [{"input_ids": [1, 2], "labels": [1, 2]}] * 4
    trainer = transformers.Trainer(model, arguments, train_dataset=data)
    trainer.train()
    return trainer


def transformers_files():
    train(tiny_transformer(), "trainer").save_model()
    train(tiny_transformer(), "only-model", save_only_model=True)
    train(peft.get_peft_model(tiny_transformer(), peft.LoraConfig(r=1)), "adapter")
    for card in list(Path("adapter").rglob("README.md")):  # a long form with nothing filled in
        card.unlink()
    tiny_transformer().save_pretrained("shards", max_shard_size=200)


if __name__ == "__main__":
    target = Path(__file__).resolve().parent / "pytorch"
    # Lightning records absolute paths, which should not be those of anyone's home.
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        torch.manual_seed(0)
        torch_files()
        lightning_files()
        transformers_files()
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(os.curdir, target, copy_function=shutil.copyfile)
