"""TensorBoard in an environment of its own: it needs no framework, and takes no GPU memory."""

import re
from collections.abc import Callable

from cloudtrain.errors import CloudtrainError
from cloudtrain.recipes.stacks import lock_text

PYTHONS = ((3, 10), (3, 14))
START_SECONDS = 900
_ADDRESS = re.compile(rb"http://127\.0\.0\.1:(\d+)/")


def command(uv: str, python: str, folder: str) -> list[str]:
    """It listens on a free loopback port."""
    pins = [f"--with={pin}" for pin in lock_text("tensorboard.txt").splitlines()]
    options = ["--logdir", folder, "--host", "127.0.0.1", "--port", "0", "--load_fast", "false"]
    return [uv, "tool", "run", "--quiet", "--python", python, *pins, "tensorboard", *options]


def await_port(read: Callable[[], bytes]) -> int:
    """`read` gives some of its output, or nothing once it has ended."""
    said = b""
    while not (match := _ADDRESS.search(said)):
        if not (data := read()):
            raise CloudtrainError(
                "TensorBoard did not start. Check the disk and the access to a package index "
                f"(see `mirrors`), then try again.\n{said[-1000:].decode(errors='replace')}".strip()
            )
        said += data
    return int(match[1])
