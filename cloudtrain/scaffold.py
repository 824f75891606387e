"""Starting a project: a whole template, or only a config beside existing code."""

import json
import os
import shlex
from pathlib import Path

from cloudtrain.console import Console
from cloudtrain.errors import UsageError
from cloudtrain.spelling import nearest

CONFIG_FILE = "cloudtrain.yaml"
TEMPLATES = ("keras",)
_CODE = (".py", ".ipynb", ".sh")


def scaffold(folder: Path, template: str, console: Console) -> None:
    from importlib.resources import files

    if template.lower() not in TEMPLATES:
        raise UsageError(f"There is no template `{template}`. {nearest(template, TEMPLATES)}")
    if (folder / CONFIG_FILE).exists():
        raise UsageError(f"{folder / CONFIG_FILE} exists already. Edit it, or name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    source = files("cloudtrain.templates") / template.lower()
    move = "" if folder.samefile(".") else f"cd {shlex.quote(str(folder))} && "

    if scripts := _scripts(folder):
        text, command = _config_for(folder, scripts, (source / CONFIG_FILE).read_text("utf-8"))
        (folder / CONFIG_FILE).write_text(text, "utf-8")
        console.say(f"Added {CONFIG_FILE}, which runs `{command}`. Check it, then:")
    else:
        for file in source.iterdir():
            if file.is_file() and not (folder / file.name).exists():
                (folder / file.name).write_bytes(file.read_bytes())
        console.say(f"Made a {template.lower()} project in {folder.resolve()}. To train it:")
    console.say(f"  {move}cloudtrain run")


def _scripts(folder: Path) -> list[str]:
    """The code at the top and one folder down, the likeliest training script first."""
    found = [
        path.relative_to(folder).as_posix()
        for pattern in ("*", "[!.]*/*")
        for path in folder.glob(pattern)
        if path.suffix in _CODE and not (path.parent.parent / "pyvenv.cfg").exists()
    ]

    def rank(name: str) -> tuple[bool | int, ...]:
        stem, suffix = os.path.splitext(os.path.basename(name))
        return suffix != ".py", stem != "train", "train" not in stem, stem != "main", len(name)

    return sorted(sorted(found), key=rank)


def _config_for(folder: Path, scripts: list[str], template: str) -> tuple[str, str]:
    script = scripts[0] if not scripts[0].endswith(".ipynb") else "train.py"
    command = f"{'bash' if script.endswith('.sh') else 'python'} {shlex.quote(script)}"
    code = b"".join((folder / name).read_bytes() for name in scripts[:50])
    uses_tensorflow = any(
        f"{word} {module}".encode() in code
        for word in ("import", "from")
        for module in ("tensorflow", "keras")
    )
    plain = shlex.quote(script) == script
    lines = [
        f"run: {command if plain else json.dumps(command, ensure_ascii=False)}",
        f"stack: {'tensorflow' if uses_tensorflow else 'none'}",
        *(["requirements: requirements.txt"] if (folder / "requirements.txt").exists() else []),
    ]
    examples = template[template.index("\n\n") :]
    return "\n".join(lines) + examples, command
