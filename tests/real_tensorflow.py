"""A Python with real TensorFlow, made once and kept in the user's cache.

`python -m tests.real_tensorflow` prints its path.
"""

import hashlib
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from uv import find_uv_bin

ROOT = Path(__file__).parent.parent
REQUIREMENTS = (
    ROOT / "recipes/locks/tensorflow-2.22.1.txt",
    ROOT / "templates/keras/requirements.txt",
)


def tensorflow_python() -> Path:
    """The interpreter of an environment with the stack and the template's requirements."""
    recipe = sys.version.encode() + b"".join(path.read_bytes() for path in REQUIREMENTS)
    cache = user_cache_path("cloudtrain-tests", ensure_exists=True)
    environment = cache / f"tensorflow-{hashlib.sha256(recipe).hexdigest()[:12]}"
    python = environment / "bin" / "python"
    ready = environment / "ready"
    with FileLock(f"{environment}.lock"):
        if not (ready.exists() and python.exists()):
            uv = [find_uv_bin(), "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "-p", sys.executable, environment], check=True)
            wanted = [f"--requirement={path}" for path in REQUIREMENTS]
            subprocess.run([*uv, "pip", "install", "-p", python, *wanted], check=True)
            ready.touch()
    return python


if __name__ == "__main__":
    print(tensorflow_python())
