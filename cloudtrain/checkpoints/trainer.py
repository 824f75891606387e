"""The `checkpoint-N/` folders of Hugging Face's Trainer."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from cloudtrain.checkpoints import folders, json_file, steps, torch_file
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.interface import BrokenError, Check, UnverifiedError, require

FOLDER = re.compile(r"checkpoint-\d+")
STATE, ARGUMENTS, RANDOM = "trainer_state.json", "training_args.bin", "rng_state.pth"
OPTIMIZER, SCHEDULER = "optimizer.pt", "scheduler.pt"
# Files that together show the Trainer's hand, the surest first.
SIGNS = ([STATE], [ARGUMENTS], [OPTIMIZER, "config.json"], [OPTIMIZER, SCHEDULER, RANDOM])

WEIGHTS = re.compile(
    r"(?:model|pytorch_model|adapter_model)(?:-\d+-of-\d+)?\.(?:safetensors|bin)(?:\.index\.json)?"
)
TORCH_FILE = re.compile(r"training_args\.bin|(?:optimizer|scheduler|scaler)\.pt|rng_state.*\.pth")
JSON_FILE = re.compile(r"(?:\w*config|tokenizer|special_tokens_map|added_tokens|vocab)\.json")
# DeepSpeed, FSDP and XLA save by rank, and nothing says how many files to expect.
BY_RANK = re.compile(r"global_step\d+/.*|pytorch_model_fsdp.*|rank\d+-of-\d+-.*|optimizer\.pt_.*")
LARGE_JSON = 1 << 20


def wrote(siblings: Iterable[Path], *, beyond_doubt: bool) -> bool:
    """Whether any of these is the Trainer's. Other scripts use its folder names too."""
    return any(
        all(os.path.isfile(folder / name) for name in sign)
        for folder in siblings
        if FOLDER.fullmatch(folder.name)
        for sign in (SIGNS[:1] if beyond_doubt else SIGNS)
    )


def is_renamed(names: Collection[str]) -> bool:
    """Whether these are the files of a checkpoint under another name, as `last-checkpoint` is."""
    return STATE in names and OPTIMIZER in names


class Trainer(Check):
    name = "huggingface"

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        names = {file.relative_to(path).as_posix(): file for file in files}
        require(names, STATE)  # written last
        step = steps.find(_whole_json(names[STATE]))
        by_rank = any(map(BY_RANK.fullmatch, names))
        arguments = _arguments(names)
        _require_each_process(names, arguments)
        if not by_rank:
            _require_all(names, arguments)

        verified = not by_rank
        others = []
        for name, file in names.items():
            if name in (STATE, ARGUMENTS):
                continue
            if JSON_FILE.fullmatch(name):
                _whole_json(file)
            elif TORCH_FILE.fullmatch(name) or file.name in (
                "pytorch_model.bin",
                "adapter_model.bin",
            ):
                verified &= torch_file.read(file).has_checksums
            else:
                others.append(file)
        verified &= folders.verify_parts(others).verified
        if not verified:
            raise UnverifiedError(step)
        return step


def _require_all(names: dict[str, Path], arguments: dict[str, Any]) -> None:
    # PEFT puts each adapter but the default one in a folder of its own.
    weights = [name for name, file in names.items() if WEIGHTS.fullmatch(file.name)]
    if not weights:
        raise BrokenError("the model's weights are missing")
    for folder, found, _ in (name.partition("adapter_model.") for name in weights):
        if found:
            require(names, f"{folder}adapter_config.json")
    require(names, ARGUMENTS)
    if arguments.get("save_only_model") is not True:
        require(names, OPTIMIZER, SCHEDULER)
        if not any(name.startswith("rng_state_") for name in names):  # one for each process
            require(names, RANDOM)


def _require_each_process(names: Collection[str], arguments: dict[str, Any]) -> None:
    match arguments:
        case {"save_only_model": True}:
            pass
        case {"distributed_state": {"num_processes": int(processes)}} if processes > 1:
            for rank in range(processes):
                require(names, f"rng_state_{rank}.pth")


def _arguments(names: dict[str, Path]) -> dict[str, Any]:
    outline = torch_file.read(names[ARGUMENTS]).outline if ARGUMENTS in names else None
    return outline.value if outline and isinstance(outline.value, dict) else {}


def _whole_json(path: Path) -> dict[str, Any]:
    """The values, or none of a large file whose last line shows that it is whole."""
    with path.open("rb") as file:
        text = Reader(file, path.name)
        if text.size > LARGE_JSON and text.at(text.size - 4).take(4).rstrip().endswith(b"\n}"):
            return {}
        return json_file.parse(text)
