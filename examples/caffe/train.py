"""Fits a sine wave with Caffe, whose solver writes the snapshots."""

import argparse

import caffe
import numpy

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=20000)
parser.add_argument("--resume")
arguments = parser.parse_args()

solver = caffe.get_solver("solver.prototxt")
if arguments.resume:
    solver.restore(arguments.resume)
blobs = solver.net.blobs

for step in range(solver.iter + 1, arguments.steps + 1):
    batch = numpy.random.RandomState(step).uniform(-3, 3, (32, 1))
    blobs["x"].data[:], blobs["y"].data[:] = batch, numpy.sin(batch)
    solver.step(1)
    if step % 1000 == 0:
        print(f"step {step}/{arguments.steps} loss {float(blobs['loss'].data):.8f}")
