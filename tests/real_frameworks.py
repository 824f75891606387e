"""Pythons with real frameworks, each made once and kept in the user's cache."""

import hashlib
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from tests.tools import CACHE

ROOT = Path(__file__).parent.parent


def framework_python(*requirements: str | Path) -> Path:
    """The interpreter of an environment with these packages, or those in these files."""
    texts = [each.read_text() if isinstance(each, Path) else each for each in requirements]
    recipe = "\n".join([sys.version, *texts]).encode()
    environment = CACHE / f"python-{hashlib.sha256(recipe).hexdigest()[:12]}"
    python, ready = environment / "bin" / "python", environment / "ready"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{environment}.lock"):
        if not (ready.exists() and python.exists()):
            uv = [find_uv_bin(), "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "-p", sys.executable, environment], check=True)
            wanted = [f"--requirement={x}" if isinstance(x, Path) else x for x in requirements]
            subprocess.run([*uv, "pip", "install", "-p", python, *wanted], check=True)
            ready.touch()
    return python


def tensorflow_python() -> Path:
    """With the stack and the Keras template's requirements."""
    return framework_python(
        ROOT / "recipes/locks/tensorflow-2.22.1.txt", ROOT / "templates/keras/requirements.txt"
    )
