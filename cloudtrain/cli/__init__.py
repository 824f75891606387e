"""The command line: a thin layer over Project."""

import atexit  # noqa: I001
import gc
import os
import sys

# Each adds its commands, and the help lists them in this order.
from cloudtrain.cli import journey, watching, choosing, detector  # noqa: F401
from cloudtrain.cli.app import app
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError


def main() -> None:
    # Imports and file lists make many objects and little garbage; none needs collecting at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="cloudtrain")
    except CloudtrainError as error:
        if os.environ.get("CLOUDTRAIN_DEBUG"):
            raise
        Console().say(f"Error: {error}")
        sys.exit(error.exit_code)
