"""Loading the config, with every check that needs no machine."""

import contextlib
import os
import re
import shlex
import tomllib
from pathlib import Path

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from cloudtrain.basics.commandline import has_odd_space
from cloudtrain.basics.spelling import nearest
from cloudtrain.config.document import Document
from cloudtrain.config.model import PROVIDER_KEYS, Config, Limits, Machine, Mirrors
from cloudtrain.errors import UsageError

_SECTIONS: dict[str, type[BaseModel]] = {
    "": Config,
    "machine": Machine,
    "limits": Limits,
    "mirrors": Mirrors,
}
_RUNNERS = ("python", "python3", "bash", "sh", "torchrun")
_SHAPES = {
    "string_type": "expected one value. Put it in quotes if it starts with [ or {, or has `: `.",
    "string_too_short": "it is empty. Give a value, or remove the line.",
    "bool_parsing": "expected true or false.",
    "int_parsing": "expected a whole number.",
    "list_type": "expected a list of names, such as [first, second].",
    "dict_type": "expected indented `NAME: value` lines.",
    "model_type": "expected `key: value` lines, with a space after each colon.",
}


def load_config(file: Path) -> Config:
    document = Document(file)
    try:
        config = Config.model_validate(document.data)
    except ValidationError as failure:
        errors = failure.errors()
        # A misspelt key also shows up as a missing one.
        errors = [error for error in errors if error["type"] != "missing"] or errors
        raise UsageError("\n".join(_explain(document, error) for error in errors[:10])) from None
    config._document = document
    check_machine(config, file.parent)
    config.run = _with_slashes(config.run, file.parent)
    config.setup = config.setup and _with_slashes(config.setup, file.parent)
    _check_files(config, file.parent)
    config.choose_stack(None)
    if config.checkpoints:
        # People write it from the project folder as often as from outputs.
        config.checkpoints = config.checkpoints.removeprefix(f"{config.outputs}/")
    return config


def _explain(document: Document, error: ErrorDetails) -> str:
    key = tuple(part for part in error["loc"] if part != "[key]")
    dotted, name = ".".join(map(str, key)), str(key[-1]) if key else ""
    if error["type"] == "extra_forbidden":
        owner = next((s for s, model in _SECTIONS.items() if name in model.model_fields), None)
        if owner is None:
            advice = nearest(name, _SECTIONS[".".join(map(str, key[:-1]))].model_fields)
        else:
            advice = f"Indent it under `{owner}:`." if owner else "Remove its indentation."
        message = f"unknown key `{dotted}`. {advice}"
    elif error["type"] == "missing":
        message = "`run` is missing. Add the training command, such as `run: python train.py`."
    else:
        said = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        message = f"{dotted or 'the file'}: {_SHAPES.get(error['type'], said)}"
    return str(document.error(key, message))


def check_machine(config: Config, root: Path) -> None:
    machine = config.machine
    for provider, keys in PROVIDER_KEYS.items():
        for key in machine.model_fields_set.intersection(keys):
            if "provider" not in machine.model_fields_set:
                raise config.error(f"machine.{key}", f"add `provider: {provider}` beside it.")
    if machine.provider == "ssh" and config.limits.idle and not machine.stop_command:
        advice = "such as `sudo shutdown -h now`, or remove this limit"
        raise config.error("limits.idle", f"add the `stop_command` that ends the bill, {advice}.")
    if machine.provider != "aws" and config.limits.budget and not machine.price:
        raise config.error("limits.budget", "add the `price` per hour under `machine`.")
    if machine.provider == "ssh" and not machine.host:
        raise config.error("machine.provider", "add the address, such as `host: me@gpu-box:22`.")
    if machine.provider == "ssh" and machine.identity_file:
        key_file = root / Path(machine.identity_file.replace("\\", "/")).expanduser()
        if not key_file.is_file():
            raise config.error("machine.identity_file", f"{key_file} is no file. Correct the path.")
        machine.identity_file = str(key_file)
    if machine.provider == "ssh" and machine.nodes not in (1, len(machine.host)):
        raise config.error("machine.nodes", "list that many machines under `host`, or remove it.")
    if machine.provider == "local" and machine.nodes > 1:
        raise config.error("machine.nodes", "several machines need `provider: aws` or `ssh`.")
    if machine.provider == "aws" and machine.spot and machine.nodes > 1:
        raise config.error(
            "machine.spot",
            "AWS takes spot machines back one by one, and each loss would stop all the others "
            "while they bill on. Remove `spot`, or use one machine with more GPUs (`gpu: L4:4`).",
        )
    if machine.provider == "aws" and machine.gpu == "none" and not machine.instance_type:
        raise config.error("machine.gpu", "with `none`, add a type: `instance_type: m6i.large`.")


def _with_slashes(command: str, root: Path) -> str:
    """bash would drop the backslashes of a Windows path to one of the project's files."""

    def convert(word: re.Match[str]) -> str:
        path = word[0].replace("\\", "/")
        return path if os.path.exists(root / path) else word[0]

    return re.sub(r"[\w.-]+(\\[\w.-]+)+", convert, command)


def _check_files(config: Config, root: Path) -> None:
    def require(key: str, name: str) -> None:
        file = root / name
        if not file.is_file():
            similar = [path.name for path in file.parent.glob(f"*{file.suffix}")][:50]
            advice = nearest(file.name, similar) if similar else "Create it, or correct the name."
            raise config.error(key, f"there is no file {name}. {advice}")

    if (root / config.outputs).is_file():
        raise config.error("outputs", f"{config.outputs} is a file. Name a folder.")
    for place in config.data:
        for other in {config.outputs, *config.data} - ({place} - {config.outputs}):
            if Path(place).is_relative_to(other) or Path(other).is_relative_to(place):
                raise config.error("data", f"{place} overlaps {other}. Give it a place of its own.")
    if config.requirements:
        require("requirements", config.requirements)
    if (config.requirements or "").endswith(".toml"):
        try:
            tomllib.loads((root / str(config.requirements)).read_bytes().decode("utf-8-sig"))
        except ValueError as error:
            problem = f"{config.requirements} is not valid TOML ({error}). Correct it."
            raise config.error("requirements", problem) from None
    for key in ("run", "setup", "resume_args"):
        if has_odd_space(getattr(config, key) or ""):
            raise config.error(
                key, "bash would not split it at its unusual space. Type a plain one."
            )
    job = _script_of(config.run) or ""
    if job.endswith(".sh") and (root / job).is_file() and _is_from_windows(root / job):
        raise config.error("run", f"bash can't read {job}. Save it with LF and no BOM.")
    # What a setup command makes, such as a cloned script, can't be looked for here.
    key, command = ("setup", config.setup) if config.setup else ("run", config.run)
    if (script := _script_of(command)) and not any(map(Path(script).is_relative_to, config.data)):
        require(key, script)
        if Path(script).is_relative_to(config.outputs):
            raise config.error("outputs", f"it holds {script}. Name a folder for results alone.")


def _is_from_windows(script: Path) -> bool:
    return re.match(rb"\xef\xbb\xbf|.*\r\n", script.read_bytes()) is not None


def _script_of(command: str) -> str | None:
    """The project's file that a command starts with running, where that is plain to see."""
    with contextlib.suppress(ValueError, IndexError, StopIteration):
        words = shlex.split(command)
        script = words[0]
        if script in _RUNNERS:
            # After an option with a value of its own, we can't tell which word it is.
            script = next(
                w for w in words[1:] if not re.fullmatch(r"-[uO]|--standalone|--.+=.*", w)
            )
        if script.endswith((".py", ".sh")) and script[0] not in "/~-" and "$" not in script:
            return script if script != words[0] or "/" in script else None
    return None
