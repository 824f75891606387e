"""Fits a sine wave with CNTK."""

import argparse
import os
import shutil

import cntk
import numpy

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=5000)
parser.add_argument("--resume")
arguments = parser.parse_args()

x, y = cntk.input_variable(1), cntk.input_variable(1)
hidden = cntk.layers.Dense(32, cntk.tanh, init=cntk.glorot_uniform(seed=1))(x)
model = cntk.layers.Dense(1, init=cntk.glorot_uniform(seed=2))(hidden)
learner = cntk.momentum_sgd(model.parameters, 0.01, 0.9)
trainer = cntk.Trainer(model, cntk.squared_error(model, y), [learner])
done = trainer.restore_from_checkpoint(arguments.resume + "/net")["step"] if arguments.resume else 0

for step in range(done + 1, arguments.steps + 1):
    batch = numpy.random.RandomState(step).uniform(-3, 3, (32, 1)).astype("float32")
    trainer.train_minibatch({x: batch, y: numpy.sin(batch)})
    if step % 1000 == 0:
        # A save is two files. Renaming their folder shows both at once.
        shutil.rmtree("outputs/saving.tmp", ignore_errors=True)
        trainer.save_checkpoint("outputs/saving.tmp/net", {"step": step})
        os.rename("outputs/saving.tmp", f"outputs/step-{step}")
        print(f"step {step}/{arguments.steps} loss {trainer.previous_minibatch_loss_average:.8f}")
