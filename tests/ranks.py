"""Runs one job as several processes on loopback, and compares what they learned."""

import contextlib
import json
import socket
import subprocess
from pathlib import Path

SPLIT_CPU = Path(__file__).with_name("split_cpu.py")

_TORCH = """
import sys, torch
one, other = (torch.load(path) for path in sys.argv[1:])
assert one.keys() == other.keys()
print(max(float((one[name] - other[name]).abs().max()) for name in one))
"""
_KERAS = """
import sys, zipfile, h5py
def read(path):
    found = {}
    def add(name, item):
        if isinstance(item, h5py.Dataset) and name.startswith(("layers", "_layer")):
            found[name] = item[()]
    h5py.File(zipfile.ZipFile(path).open("model.weights.h5")).visititems(add)
    return found
one, other = map(read, sys.argv[1:])
assert one.keys() == other.keys()
print(max(abs(one[name] - other[name]).max() for name in one))
"""


def weight_gap(python, one, other):
    """The greatest difference between two of a template's `model.pt` or `model.keras` files."""
    code = _TORCH if one.suffix == ".pt" else _KERAS
    return float(subprocess.check_output([python, "-c", code, one, other]))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def tf_configs(count):
    """TF_CONFIG for each of so many workers."""
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(count)]}
    tasks = ({"type": "worker", "index": index} for index in range(count))
    return [json.dumps({"cluster": cluster, "task": task}) for task in tasks]
