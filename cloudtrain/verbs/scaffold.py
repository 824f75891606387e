"""Starting a project: a whole template, or only a config beside existing code."""

import shlex
from importlib.resources import files
from pathlib import Path

from cloudtrain.basics.spelling import nearest
from cloudtrain.console import Console
from cloudtrain.errors import UsageError
from cloudtrain.state import CONFIG_FILE
from cloudtrain.verbs.guess import guess

TEMPLATES = ("keras", "object-detection", "pytorch")


def scaffold(folder: Path, template: str | None, console: Console) -> None:
    asked, template = template, (template or "keras").lower()
    if template not in TEMPLATES:
        raise UsageError(f"There is no template `{template}`. {nearest(template, TEMPLATES)}")
    if (folder / CONFIG_FILE).exists():
        raise UsageError(f"{folder / CONFIG_FILE} exists already. Edit it, or name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    if guesses := guess(folder):
        _write_config(folder, {each.key: each.value for each in guesses if each.value})
        if asked:
            console.say(
                f"This folder has code, so the {template} template is left out. "
                f"To get it, name a new folder: cloudtrain init DIR --template {template}"
            )
        console.say(f"Added {CONFIG_FILE}, with these guesses:")
        for each in guesses:
            console.say(f"  {each}")
        console.say("Check it, then:")
    else:
        _copy_template(folder, template)
        console.say(f"Made a new {template} project in {folder.resolve()}. To train it:")
    move = "" if folder.samefile(".") else f"cd {shlex.quote(str(folder))} && "
    console.say(f"  {move}cloudtrain run")


def _template_files(template: str) -> dict[str, bytes]:
    source = files("cloudtrain.templates") / template.replace("-", "_")
    found = {file.name: file.read_bytes() for file in source.iterdir() if file.is_file()}
    return found | {CONFIG_FILE: _with_machine_examples(found[CONFIG_FILE])}


def _with_machine_examples(config: bytes) -> bytes:
    return config + b"\n" + (files("cloudtrain.templates") / "machine.yaml").read_bytes()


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


def _write_config(folder: Path, keys: dict[str, object]) -> None:
    import yaml

    text = yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, width=1000)
    (folder / CONFIG_FILE).write_bytes(_with_machine_examples(text.encode()))
