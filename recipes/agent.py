"""The agent: our own files and a few libraries, in a folder for each version."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path

from cloudtrain.recipes import python, uv
from cloudtrain.recipes.probe import script
from cloudtrain.recipes.site import Site, Step, zipped
from cloudtrain.transfer.manifest import hash_block

_PYTHONS = ((3, 11), (3, 14))
_PARTS = [
    ("cloudtrain", "__init__.py console.py errors.py agent/*.py agent/*.sh agent/nodes/*.py"),
    (
        "cloudtrain",
        "basics/*.py checkpoints/*.py metrics/*.py records/*.py spending/*.py transfer/*.py",
    ),
]
# A spot machine's replacement runs the recipes on itself.
_RENTED_PARTS = [
    ("cloudtrain", "hosts/__init__.py hosts/base.py hosts/local.py"),
    ("cloudtrain.recipes", "*.py *.toml locks/*.* scripts/*.* cloudtrain_detection/*.py"),
    ("cloudtrain.infra", "*.py resources/*.py"),
]
# It starts, finds no request and ends; unless the Python under it has changed.
_NO_PROJECT = ("serve", "/", "/", "outputs", "")


def command(root: str, *, backs_up: bool) -> list[str]:
    # Isolated, so that nothing of the host's or the job's Python set-up can reach it.
    folder = _folder(root, backs_up)
    return [f"{folder}/python", "-I", "-S", "-X", "utf8", f"{folder}/lib"]


def plan(site: Site, *, backs_up: bool) -> Iterator[Step]:
    def install() -> None:
        interpreter = python.choose(site, _PYTHONS).path
        site.must(
            script("install_agent.sh", uv.path(site), interpreter, folder),
            f"Can't install the agent on {site.host.name}. "
            "Check its disk and its access to a package index, then try again.",
            stdin=zipped(_files(backs_up)),
        )

    folder = _folder(site.facts.root, backs_up)
    yield from uv.plan(site)
    if site.run([*command(site.facts.root, backs_up=backs_up), *_NO_PROJECT]).exit_code:
        yield from python.plan(site, _PYTHONS)
        yield Step("Installing the agent", install)


@cache
def _folder(root: str, backs_up: bool) -> str:
    return f"{root}/agent/{hash_block(b''.join(_files(backs_up).values())).hex()[:12]}"


def _files(backs_up: bool) -> dict[str, bytes]:
    found = {}
    for package, patterns in _PARTS + _RENTED_PARTS * backs_up:
        folder = Path(str(files(package)))
        for path in sorted(path for pattern in patterns.split() for path in folder.glob(pattern)):
            name = path.relative_to(folder).as_posix()
            found[f"{package.replace('.', '/')}/{name}"] = path.read_bytes()
    lock = files("cloudtrain.recipes") / "locks" / ("agent-aws.txt" if backs_up else "agent.txt")
    main = found["cloudtrain/agent/__main__.py"]
    return {"requirements.txt": lock.read_bytes(), "__main__.py": main, **found}
