"""Starting a project: a whole template, or only a config beside existing code."""

import os
import re
import shlex
from pathlib import Path

from cloudtrain.console import Console
from cloudtrain.errors import UsageError
from cloudtrain.spelling import nearest
from cloudtrain.state import CONFIG_FILE

TEMPLATES = ("keras", "object-detection", "pytorch")
_CODE = (".py", ".ipynb", ".sh")


def scaffold(folder: Path, template: str, console: Console) -> None:
    template = template.lower()
    if template not in TEMPLATES:
        raise UsageError(f"There is no template `{template}`. {nearest(template, TEMPLATES)}")
    if (folder / CONFIG_FILE).exists():
        raise UsageError(f"{folder / CONFIG_FILE} exists already. Edit it, or name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    if keys := _adopt_detector(folder) or _adopt_code(folder):
        _write_config(folder, keys)
        console.say(f"Added {CONFIG_FILE}, with `stack: {keys['stack']}` and `run: {keys['run']}`.")
        console.say("Check it, then:")
    else:
        _copy_template(folder, template)
        console.say(f"Made a new {template} project in {folder.resolve()}. To train it:")
    move = "" if folder.samefile(".") else f"cd {shlex.quote(str(folder))} && "
    console.say(f"  {move}cloudtrain run")


def _template_files(template: str) -> dict[str, bytes]:
    from importlib.resources import files

    source = files("cloudtrain.templates") / template.replace("-", "_")
    return {file.name: file.read_bytes() for file in source.iterdir() if file.is_file()}


def _copy_template(folder: Path, template: str) -> None:
    if template == "object-detection" and not any(
        (folder / n).exists() for n in ("photos", "data")
    ):
        from cloudtrain.dataset import convert
        from cloudtrain.dataset.sample import write_sample_photos

        write_sample_photos(folder / "photos")
        convert(folder / "photos", folder / "data", console=Console(quiet=True))
        with (folder / ".cloudtrainignore").open("a") as ignored:
            ignored.write("\n# The machine needs only the records in data/.\n/photos/\n")
    for name, content in _template_files(template).items():
        if not (folder / name).exists():
            (folder / name).write_bytes(content)


def _write_config(folder: Path, keys: dict[str, str]) -> None:
    import yaml

    template = _template_files("keras")[CONFIG_FILE].decode()
    text = yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, width=1000)
    (folder / CONFIG_FILE).write_text(text + template[template.index("\n\n") + 1 :], "utf-8")


def _adopt_detector(folder: Path) -> dict[str, str] | None:
    from cloudtrain.detection import find_pipeline, is_tf1

    if not (pipeline := find_pipeline(folder)):
        return None
    flag = f"--pipeline_config_path {shlex.quote(pipeline)}"
    return {
        "run": f"python -m cloudtrain_detection train {flag}",
        "stack": "object-detection-tf1" if is_tf1(folder, pipeline) else "object-detection",
    }


def _adopt_code(folder: Path) -> dict[str, str] | None:
    if not (scripts := _scripts(folder)):
        return None
    script = scripts[0] if not scripts[0].endswith(".ipynb") else "train.py"
    code = b"".join((folder / name).read_bytes() for name in scripts[:50])
    keys = {
        "run": f"{'bash' if script.endswith('.sh') else 'python'} {shlex.quote(script)}",
        "stack": "tensorflow" if re.search(rb"(import|from) (tensorflow|keras)", code) else "none",
    }
    if (folder / "requirements.txt").is_file():
        keys["requirements"] = "requirements.txt"
        listed = (folder / "requirements.txt").read_bytes()
        if pin := re.search(rb"^tensorflow *== *(2\.(?:1[2-9]|2[0-2])[\d.]*)\s*$", listed, re.M):
            keys["stack"] = f"tensorflow=={pin[1].decode()}"
    return keys


def _scripts(folder: Path) -> list[str]:
    """The code at the top and one folder down, the likeliest training script first."""
    found = [
        path.relative_to(folder).as_posix()
        for pattern in ("*", "[!.]*/*")
        for path in folder.glob(pattern)
        if path.suffix in _CODE and path.is_file()
    ]

    def rank(name: str) -> tuple[bool | int, ...]:
        stem, suffix = os.path.splitext(os.path.basename(name))
        return suffix != ".py", stem != "train", "train" not in stem, stem != "main", len(name)

    return sorted(sorted(found), key=rank)
