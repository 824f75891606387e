"""Fits a sine wave with MXNet's Gluon."""

import argparse
import os

import mxnet
import numpy
from mxnet import gluon

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=5000)
parser.add_argument("--resume")
arguments = parser.parse_args()

mxnet.random.seed(0)
model = gluon.nn.Sequential()
model.add(gluon.nn.Dense(32, "tanh", in_units=1), gluon.nn.Dense(1, in_units=32))
model.initialize(mxnet.init.Xavier())
trainer = gluon.Trainer(model.collect_params(), "adam", {"learning_rate": 0.003})
done = 0
if arguments.resume:
    model.load_parameters(f"{arguments.resume}/net.params")
    trainer.load_states(f"{arguments.resume}/net.states")
    done = int(arguments.resume.rpartition("-")[2])

for step in range(done + 1, arguments.steps + 1):
    batch = mxnet.nd.array(numpy.random.RandomState(step).uniform(-3, 3, (32, 1)))
    with mxnet.autograd.record():
        loss = (model(batch) - batch.sin()).square().mean()
    loss.backward()
    trainer.step(1)
    if step % 1000 == 0:
        # A save is two files. Renaming their folder shows both at once.
        os.makedirs("outputs/saving.tmp", exist_ok=True)
        model.save_parameters("outputs/saving.tmp/net.params")
        trainer.save_states("outputs/saving.tmp/net.states")
        os.rename("outputs/saving.tmp", f"outputs/step-{step}")
        print(f"step {step}/{arguments.steps} loss {loss.asscalar():.8f}")
