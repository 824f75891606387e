"""Version control, caches and environments: what tools make again, and so never travels."""

import os
from pathlib import Path

_NAMES = frozenset(
    {".git", ".hg", ".svn", ".cloudtrain", ".DS_Store", ".cache", ".ipynb_checkpoints", ".tox"}
    | {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", "node_modules"}
)


def is_clutter(root: Path, path: str) -> bool:
    if name_of(path) in _NAMES:
        return True
    return path.endswith("/") and any(
        os.path.exists(f"{root}/{path}{marker}") for marker in ("pyvenv.cfg", "conda-meta")
    )


def name_of(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
