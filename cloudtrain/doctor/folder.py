"""The project's config and files: all that `up` checks before it rents."""

import contextlib
from pathlib import Path

from pydantic import ValidationError

from cloudtrain.basics.words import count_text, names_text, size_text
from cloudtrain.config import Config, load_config
from cloudtrain.config.document import Document
from cloudtrain.config.load import check_machine
from cloudtrain.doctor.deadline import asking_aws
from cloudtrain.doctor.findings import Findings
from cloudtrain.errors import CloudtrainError
from cloudtrain.infra.data_orders import download_size, is_own_copy, orders
from cloudtrain.state import CONFIG_FILE
from cloudtrain.transfer.ignore import IGNORE_FILE, Upload

_LARGE_UPLOAD = 10e9


def read_config(findings: Findings, root: Path) -> Config | None:
    """After a mistake, as much of it as is sound, so that the other checks can go on."""
    file = root / CONFIG_FILE
    with findings.checking("config", fix=f"Correct {CONFIG_FILE}."):
        if not file.is_file():
            raise CloudtrainError(f"{file} is missing. Run `cloudtrain init`.")
        config = load_config(file)
        findings.add("config", "ok", f"{file}: provider {config.machine.provider}")
        return config
    with contextlib.suppress(CloudtrainError, OSError, ValidationError):
        return _sound_part(file)
    return None


def check(findings: Findings, root: Path, config: Config) -> int:
    """Returns the size of what the machine gets."""
    size, in_place = 0, config.machine.provider == "local"
    with findings.checking("secrets"):
        _secrets(findings, config)
    if config.stack_spec.row.detection:
        with findings.checking("pipeline", fix="Correct each line that is named."):
            _pipeline(findings, root, config)
    for place, source in config.data.items():
        if in_place and is_own_copy(root / place):
            findings.add("data", "ok", f"{place} is here already")
        elif "://" in source:
            with findings.checking("data", f"Looking for {place}"):
                size += _download(findings, config, place, source)
    if not in_place:
        with findings.checking("upload"), findings.console.working("Listing files", announce=False):
            size += _upload(findings, root, config)
    return size


def _sound_part(file: Path) -> Config | None:
    document = Document(file)
    if not isinstance(keys := document.data, dict):
        return None
    try:
        config = Config.model_validate(keys)
    except ValidationError as failure:
        wrong = {error["loc"][0] for error in failure.errors() if error["loc"]}
        # With no `machine` section, the wrong key may be a misspelt one.
        if "machine" in wrong or ("machine" not in keys and wrong - Config.model_fields.keys()):
            return None
        config = Config.model_validate({"run": "true"} | {k: keys[k] for k in keys.keys() - wrong})
    config._document = document
    check_machine(config, file.parent)
    return config


def _secrets(findings: Findings, config: Config) -> None:
    if values := config.read_secrets():
        if config.machine.provider == "aws" and config.machine.spot:
            from cloudtrain.infra.resources import secrets

            secrets.check(values)
        findings.add("secrets", "ok", f"set: {names_text([*values])}")


def _pipeline(findings: Findings, root: Path, config: Config) -> None:
    from cloudtrain.detection import prepare

    if pipeline := prepare(
        root, config.run, outputs=config.outputs, provided=config.data, stack=config.stack
    ):
        findings.add("pipeline", "ok", f"{pipeline.source} and the files that it names")
    else:
        findings.add("pipeline", "skipped", "`run` has no --pipeline_config_path")


def _download(findings: Findings, config: Config, place: str, source: str) -> int:
    def measure() -> int:
        region = next(iter(config.machine.regions), None)
        return download_size(orders({place: source}, region))

    if size := asking_aws(measure, 300) if source.startswith("s3://") else measure():
        findings.add("data", "ok", f"{place}: {size_text(size)} to download")
    else:
        unsure = f"{place}: its source does not answer here, or names no size"
        findings.add("data", "warning", unsure, "Check the address; the machine must reach it.")
    return size


def _upload(findings: Findings, root: Path, config: Config) -> int:
    upload = Upload(root, config.outputs, config.data)
    sizes = {
        path: status.st_size
        for path, status in upload.listing().items()
        if not (path.endswith("/") or upload.is_private_key(path, status.st_size))
    }
    total = sum(sizes.values())
    found = f"{count_text(len(sizes), 'file')}, {size_text(total)}"
    if total < _LARGE_UPLOAD:
        findings.add("upload", "ok", found)
    else:
        found += f"; the largest is {max(sizes, key=sizes.__getitem__)}"
        fix = f"List what the job does not need in {IGNORE_FILE}, or give it under `data`."
        findings.add("upload", "warning", found, fix)
    return total
