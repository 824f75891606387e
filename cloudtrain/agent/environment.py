"""The environment in which the job, the setup command and a login shell run."""

import os
import re
import signal
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from cloudtrain.agent.place import Place
from cloudtrain.basics import encoding

_VERSION = 1


@dataclass
class _Variables:
    login: dict[str, str] = field(default_factory=dict)  # what the host's profile adds
    project: dict[str, str] = field(default_factory=dict)  # `env` in the config
    version: int = _VERSION


def remember(
    place: Place, project: dict[str, str] | None, login: dict[str, str] | None = None
) -> None:
    old = _load(place)
    given = {"project": project, "login": login}
    new = replace(old, **{name: each for name, each in given.items() if each is not None})  # type: ignore[arg-type]
    if new != old:
        encoding.save_json(place.home / "variables.json", new)


def of_login(place: Place) -> dict[str, str]:
    # Outside a login, the system's programs are often not on the PATH.
    env = {**os.environ, **_load(place).login}
    return env | {"PATH": f"{env.get('PATH', os.defpath)}:/usr/sbin:/sbin"}


def activated(place: Place, ours: dict[str, str] | None = None) -> dict[str, str]:
    """`ours` outrank the login's variables, and give way to the project's."""
    stored = _load(place)
    env = {**os.environ, **stored.login, "PYTHONUNBUFFERED": "1", **(ours or {})}
    env.pop("PYTHONHOME", None)
    env |= stored.project
    # Frameworks that miss the CUDA libraries of their own wheels only warn, then use the CPU.
    nvidia = "lib/python*/site-packages/nvidia/*"
    for name, folders in {
        "PATH": [place.env / "bin", *sorted(place.env.glob(f"{nvidia}/bin"))],
        "LD_LIBRARY_PATH": [*sorted(place.env.glob(f"{nvidia}/lib")), *place.env.glob("cuda/lib")],
    }.items():
        if folders:
            env[name] = ":".join(filter(None, [*map(str, folders), env.get(name)]))
    # XLA finds libdevice there. It can't take a path with a space in it.
    for folder in place.env.glob(f"{nvidia}/nvvm"):
        if " " not in str(folder):
            env.setdefault("XLA_FLAGS", f"--xla_gpu_cuda_data_dir={folder.parent}")
    return env | {"VIRTUAL_ENV": str(place.env), "CLOUDTRAIN_OUTPUT_DIR": str(place.output_dir)}


def process_count(env: dict[str, str], gpus: int) -> int:
    """One for each GPU that the job sees, or one in all."""
    shown = env.get("CUDA_VISIBLE_DEVICES")
    return max(1, gpus if shown is None else min(gpus, len(shown.strip(", ").split(","))))


def execute(place: Place, command: list[str]) -> NoReturn:
    """Become `command`, in the work folder and the job's environment."""
    place.output_dir.mkdir(parents=True, exist_ok=True)
    os.chdir(place.work)
    # Python ignores this signal, and a program that it becomes would too.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvpe(command[0], command, activated(place))


def _load(place: Place) -> _Variables:
    file = place.home / "variables.json"
    return encoding.load_json_if_there(file, _Variables, _VERSION) or _Variables()


def versions(place: Place, *, own_only: bool = False) -> tuple[str | None, list[str]]:
    """Of its Python, and as `name==version` of the packages that came from an index."""
    folders = list(place.env.glob("lib/python*/site-packages"))
    # With no stack, the host's own packages show through.
    shared = [] if own_only else [file.read_text() for f in folders for file in f.glob("*.pth")]
    folders += [
        Path(path) for text in shared for path in re.findall(r"addsitedir\('(.*?)'\)", text)
    ]
    found = {
        info.stem.partition("-")[0].lower(): info.stem.replace("-", "==", 1)
        for folder in reversed(folders)
        for info in folder.glob("*-*.dist-info")
        if not (info / "direct_url.json").exists()
    }
    python = re.search(r"^version\w* = (\S+)", (place.env / "pyvenv.cfg").read_text(), re.M)
    return python[1] if python else None, sorted(found.values(), key=str.lower)
