"""Writes the samples in orbax/ with the real library.

Last run with jax 0.10.2 and orbax-checkpoint 0.12.13.
"""

import shutil
import tempfile
from pathlib import Path

import jax
import numpy
import orbax.checkpoint as ocp
import tensorstore


def deep_tree(folder):
    """Orbax's nodes hold 100 MB, so only a store with smaller ones shows a tree's inner levels."""
    config = {"max_decoded_node_bytes": 200, "max_inline_value_bytes": 8}
    spec = {"driver": "ocdbt", "base": f"file://{folder}/", "config": config}
    store = tensorstore.KvStore.open(spec).result()
    for generation in range(2):
        with tensorstore.Transaction(atomic=True) as transaction:
            for n in range(20):
                store.with_transaction(transaction)[f"layer{generation}.{n}/0"] = b"x" * n


def save_all(folder):
    # Values of up to 1 KiB lie inside the tree, and larger ones in a file that it names.
    weights = jax.random.normal(jax.random.key(0), (600,))
    halves = jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.P("x"))
    state = {"weights": jax.device_put(weights, halves), "step": numpy.int32(1200)}

    with ocp.CheckpointManager(folder / "manager") as manager:
        items = {"state": ocp.args.StandardSave(state), "data": ocp.args.JsonSave({"seen": 5})}
        manager.save(1200, args=ocp.args.Composite(**items))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "plain", state)
    for name, options in {"unpacked": {"use_ocdbt": False}, "zarr3": {"use_zarr3": True}}.items():
        ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(folder / name, state)
    deep_tree(folder / "deep")


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    target = Path(__file__).resolve().parent / "orbax"
    # Orbax records absolute paths, which should not be those of anyone's home.
    with tempfile.TemporaryDirectory() as scratch:
        save_all(Path(scratch))
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(scratch, target, copy_function=shutil.copyfile)
