"""Installs the API from a source that the user trusts."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from .errors import UserError

API = "object_detection"
SLIM = ("nets", "deployment")  # what the TensorFlow 1 models import from research/slim
# Sample data and notebooks, which make up most of a checkout.
LEFT_OUT = shutil.ignore_patterns(".git", "__pycache__", "test_data", "test_images", "g3doc")


def install(source: str) -> None:
    site = Path(sysconfig.get_paths()["purelib"])
    # Prepared beside its place, so that a failure leaves the installed copy as it was.
    with tempfile.TemporaryDirectory(dir=site) as name:
        scratch = Path(name)
        root = _fetch(source, scratch / "clone") if source.startswith("git+") else Path(source)
        api = _find(root.expanduser().resolve(), source)
        ready = scratch / "ready"
        shutil.copytree(api, ready / API, ignore=LEFT_OUT)
        for package in SLIM:
            for place in (api.parent / "slim" / package, api.parent / package):
                if (place / "__init__.py").is_file() and not (ready / package).exists():
                    shutil.copytree(place, ready / package, ignore=LEFT_OUT)
        _compile_protos(ready, source)
        _uninstall_packaged_copy(site)
        for folder in ready.iterdir():
            # Never write over a file: uv links them to its cache.
            shutil.rmtree(site / folder.name, ignore_errors=True)
            folder.rename(site / folder.name)
    print(f"Installed the Object Detection API from {_public(source)}")


def _public(source: str) -> str:
    """Without the token that a URL may hold."""
    scheme, found, rest = source.partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}" if found else source


def _fetch(source: str, clone: Path) -> Path:
    url, _, commit = source[len("git+") :].rpartition("@")
    if "://" not in url or url.count("/") < 3 or not commit or commit.startswith("-"):
        raise UserError(f"{_public(source)} names no commit. Write it as git+URL@commit.")
    if not shutil.which("git"):
        raise UserError("git isn't installed. Install it, or name a folder with the API.")
    clone.mkdir()
    git = ["git", "-C", str(clone)]
    problem = f"Can't get {_public(source)}. Check the address and the commit."
    _must([*git, "init", "--quiet"], problem)
    try:
        _must([*git, "fetch", "--quiet", "--depth=1", "--", url, commit], problem)
        commit = "FETCH_HEAD"
    except UserError:  # a server can't be asked for a shortened hash
        _must([*git, "fetch", "--quiet", "--tags", "--", url, "refs/heads/*:refs/all/*"], problem)
    _must([*git, "checkout", "--quiet", "--detach", commit], problem)
    return clone


def _find(root: Path, source: str) -> Path:
    for folder in (root / "research" / API, root / API, root):
        if (folder / "model_lib.py").is_file() and (folder / "protos").is_dir():
            return folder
    raise UserError(
        f"{_public(source)} doesn't hold the Object Detection API. "
        "Name a checkout of tensorflow/models, or its research/object_detection folder."
    )


def _compile_protos(root: Path, source: str) -> None:
    protos = sorted(str(path.relative_to(root)) for path in root.glob(f"{API}/protos/*.proto"))
    if protos:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=.", "--python_out=."]
        _must([*protoc, *protos], f"Can't compile the .proto files of {_public(source)}.", root)
    if not (root / API / "protos" / "pipeline_pb2.py").is_file():
        raise UserError(f"{_public(source)} lacks protos/pipeline.proto. Name a complete copy.")


def _uninstall_packaged_copy(site: Path) -> None:
    for record in site.glob("*.dist-info/RECORD"):
        files = record.read_text(encoding="utf-8").splitlines()
        if any(file.startswith(f"{API}/model_lib.py,") for file in files):
            for package in {file.split("/")[0] for file in files} - {"", ".", ".."}:
                shutil.rmtree(site / package, ignore_errors=True)


def _must(command: list[str], problem: str, cwd: Path | None = None) -> None:
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"{problem}\n{done.stderr.strip()[-1000:]}")
