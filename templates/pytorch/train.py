"""Train a small convolutional net on handwritten digits, alone or under torchrun.

Stop it at any step and resume: it ends with the same weights as an unbroken run.
"""

import argparse
import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.utils.tensorboard import SummaryWriter

OUTPUTS = Path(os.environ.get("CLOUDTRAIN_OUTPUT_DIR", "outputs"))
SEED = 0
CHECKPOINTS_KEPT = 3

# torchrun starts one process per GPU, and sets these.
PROCESSES = int(os.environ.get("WORLD_SIZE", 1))
RANK = int(os.environ.get("RANK", 0))
LOCAL_RANK = int(os.environ.get("LOCAL_RANK", 0))
DEVICE = torch.device(f"cuda:{LOCAL_RANK}" if torch.cuda.is_available() else "cpu")

Data = tuple[torch.Tensor, torch.Tensor]  # images and labels


def load_data() -> tuple[Data, Data]:
    """The training set and the held-out set."""
    digits = load_digits()
    images = (digits.images[:, np.newaxis] / 16).astype("float32")
    parts = train_test_split(
        images, digits.target, test_size=0.2, stratify=digits.target, random_state=SEED
    )
    x_train, x_test, y_train, y_test = map(torch.from_numpy, parts)
    return (x_train, y_train), (x_test, y_test)


def build_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.GELU(),
        nn.Conv2d(32, 64, 3, stride=2, padding=1),
        nn.GELU(),
        nn.Flatten(),
        nn.Linear(64 * 4 * 4, 64),
        nn.GELU(),
        nn.Linear(64, 10),
    )


def train_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, data: Data, step: int, batch_size: int
) -> float:
    """Learn from this process's share of the batch, and return its share of the loss."""
    # All randomness follows from `step`, so a checkpoint need not hold any of it.
    images, labels = data
    epoch, batch = divmod(step, max(len(images) // batch_size, 1))
    order = np.random.default_rng([SEED, 0, epoch]).permutation(len(images))
    chosen = order[batch * batch_size : (batch + 1) * batch_size]
    mine = chosen[RANK::PROCESSES].tolist()
    torch.manual_seed(np.random.default_rng([SEED, 1, step, RANK]).integers(2**30))  # for Dropout

    scores = model(images[mine].to(DEVICE))
    losses = nn.functional.cross_entropy(scores, labels[mine].to(DEVICE), reduction="none")
    loss = losses.sum() / len(chosen)
    optimizer.zero_grad()
    (loss * PROCESSES).backward()  # the processes' gradients get averaged, and we want their sum
    optimizer.step()
    return float(loss.item())


def total(*numbers: float) -> list[float]:
    """Add each number up over all processes. Every process must call this."""
    sums = torch.tensor(numbers, device=DEVICE)
    if PROCESSES > 1:
        dist.all_reduce(sums)
    return list(sums.tolist())


def evaluate(model: nn.Module, data: Data, batch_size: int) -> float:
    images, labels = data
    model.eval()
    with torch.no_grad():
        guesses = [model(batch.to(DEVICE)).argmax(1).cpu() for batch in images.split(batch_size)]
    return int((torch.cat(guesses) == labels).sum()) / len(labels)


def save(state: dict[str, Any], path: Path) -> None:
    """Write under another name first, so that a crash never leaves half a file at `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name("saving.tmp.pt")
    torch.save(state, draft)
    draft.replace(path)


def save_checkpoint(model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    folder = OUTPUTS / "checkpoints"
    state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
    save(state, folder / f"step-{step}.pt")
    saved = {int(path.stem[5:]): path for path in folder.glob("step-*[0-9].pt")}
    for old in sorted(number for number in saved if number <= step)[:-CHECKPOINTS_KEPT]:
        saved[old].unlink()


def write_results(model: nn.Module, step: int, accuracy: float) -> None:
    save(model.cpu().state_dict(), OUTPUTS / "model.pt")  # loads on a computer with no GPU
    (OUTPUTS / "metrics.json").write_text(json.dumps({"step": step, "accuracy": accuracy}) + "\n")
    print(f"Held-out accuracy {accuracy:.1%} at step {step}")
    print(f"The model is in {OUTPUTS / 'model.pt'}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=positive, default=1000, help="in all, over every resume")
    parser.add_argument("--batch-size", type=positive, default=64, help="in all, over every GPU")
    parser.add_argument("--save-every", type=positive, default=200, metavar="STEPS")
    parser.add_argument("--log-every", type=positive, default=100, metavar="STEPS")
    args = parser.parse_args()
    if args.batch_size < PROCESSES:
        parser.error(f"--batch-size must be at least {PROCESSES}, one example for each process")
    return args


def main() -> int:
    args = parse_arguments()
    torch.manual_seed(SEED)
    # Sums in a fixed order, however many cores there are. Remove these lines to favour speed.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.set_num_threads(1)

    training, held_out = load_data()
    model = shared = build_model().to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    step = 0
    if checkpoint := os.environ.get("CLOUDTRAIN_CHECKPOINT"):
        state = torch.load(checkpoint, map_location="cpu")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]
    if PROCESSES > 1:
        if DEVICE.type == "cuda":
            torch.cuda.set_device(DEVICE)
        dist.init_process_group("nccl" if DEVICE.type == "cuda" else "gloo")
        shared = nn.parallel.DistributedDataParallel(model)

    # Every process holds the same weights, so the first one saves and reports for all.
    if RANK == 0:
        events = SummaryWriter(str(OUTPUTS / "tensorboard"))
        if checkpoint:
            print(f"Resuming from step {step}", flush=True)
        print(f"Training to step {args.steps}", file=sys.stderr)  # for the expected end in `status`

    # The handler only takes note, so that a checkpoint is never saved in the middle of a step.
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    stopping = 0.0
    while step < args.steps and not stopping:
        share = train_step(shared, optimizer, training, step, args.batch_size)
        step += 1
        # The signal reaches each process at another moment. They stop together once any has it.
        loss, stopping = total(share, stop.is_set())
        if RANK == 0 and (stopping or step % args.save_every == 0 or step == args.steps):
            save_checkpoint(model, optimizer, step)
        if RANK == 0 and step % args.log_every == 0:
            events.add_scalar("loss", loss, step)
            print(f"step {step} loss {loss:.4f}", flush=True)
    if PROCESSES > 1:
        dist.barrier()  # wait for the save: once one process has failed, torchrun ends the others
        dist.destroy_process_group()

    if RANK == 0:
        with events:
            if stopping:
                print(f"Stopped and saved at step {step}", flush=True)
            else:
                accuracy = evaluate(model, held_out, args.batch_size)
                events.add_scalar("accuracy", accuracy, step)
                write_results(model, step, accuracy)
    return 128 + signal.SIGTERM if stopping else 0


if __name__ == "__main__":
    sys.exit(main())
