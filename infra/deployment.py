"""Running Pulumi for one machine, with its state in a local folder."""

import contextlib
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import filelock
from pulumi import automation

from cloudtrain.basics import aws_errors
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError
from cloudtrain.infra import plugin
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.failover import Attempt, NoRoomError
from cloudtrain.infra.pulumi_cli import find_pulumi
from cloudtrain.infra.resources import KINDS, SPOT_ONLY

_STACK = "machine"
_report_unraisable = sys.unraisablehook


def _skip_pulumi(problem: "sys.UnraisableHookArgs") -> None:
    # After a failed update, the SDK's abandoned coroutine prints a traceback as it is collected.
    if getattr(problem.object, "__name__", None) != "run_in_stack":
        _report_unraisable(problem)


sys.unraisablehook = _skip_pulumi


class Deployment:
    """Use it under the project's lock only."""

    def __init__(self, folder: Path, cloud: Cloud, console: Console, mirror: str | None) -> None:
        self._mirror = mirror
        self._folder = folder
        self._cloud = cloud
        self._console = console

    def create(self, program: Callable[[], None]) -> dict[str, str]:
        try:
            stack = self._stack(program)
            outputs = stack.up(color="never", suppress_progress=True).outputs
        except automation.CommandError as error:
            raise _ours(error) from error
        return {name: output.value for name, output in outputs.items()}

    def destroy(self, *, spot: bool) -> None:
        # Pulumi doesn't know what a killed `up` was in the middle of, and may itself be broken.
        # So the last word is with the sweep, which goes by name and tag.
        if (self._folder / "state").exists():
            with contextlib.suppress(automation.CommandError, CloudtrainError):
                self._stack(None).destroy(color="never", suppress_progress=True)
        failures: list[str] = []
        for name, kind in KINDS.items():
            # The bucket stays while anything else does, so that `status --all` still shows it.
            if (name in SPOT_ONLY and not spot) or (name == "Bucket" and failures):
                continue
            try:
                with aws_errors.explained():
                    kind.delete(self._cloud)
            except CloudtrainError as error:
                failures.append(f"{name}: {error}")
                if name in ("Group", "Instance"):
                    break  # all the rest is in use
        if failures:
            raise CloudtrainError(
                "\n".join(failures) + "\nNot all is removed: run `cloudtrain down` again."
            )
        shutil.rmtree(self._folder, ignore_errors=True)

    def _stack(self, program: Callable[[], None] | None) -> automation.Stack:
        folder, lock = self._folder, self._folder / "plugin.lock"
        (folder / "state").mkdir(parents=True, exist_ok=True)
        # A plugin that outlived a killed client ends within moments; Pulumi's lock never would.
        with contextlib.suppress(filelock.Timeout), filelock.FileLock(lock, timeout=60):
            shutil.rmtree(folder / "state" / ".pulumi" / "locks", ignore_errors=True)
        _write_launcher(folder / "bin")
        workspace = automation.LocalWorkspace(
            work_dir=str(folder),
            pulumi_home=str(folder / "home"),
            pulumi_command=find_pulumi(self._console, self._mirror),
            program=program,
            project_settings=automation.ProjectSettings("cloudtrain", "python"),
            env_vars={
                "PATH": os.pathsep.join([str(folder / "bin"), *os.get_exec_path()]),
                # Relative, so that no character in the user's folder names can spoil the URL.
                "PULUMI_BACKEND_URL": "file://./state",
                "PULUMI_CONFIG_PASSPHRASE": "",  # the state holds no secret
                "PULUMI_SKIP_UPDATE_CHECK": "true",
                "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
                "PULUMI_IGNORE_AMBIENT_PLUGINS": "false",
                plugin.LOCK_VARIABLE: str(lock),
                plugin.CLIENT_VARIABLE: str(os.getpid()),
            },
        )
        return automation.Stack.create_or_select(_STACK, workspace)


def _write_launcher(folder: Path) -> None:
    """Pulumi finds a plugin on PATH by its name."""
    folder.mkdir(exist_ok=True)
    arguments = f"-P -m {plugin.__name__}"
    if os.name == "nt":
        (folder / "pulumi-resource-cloudtrain.cmd").write_text(
            f'@"{sys.executable}" {arguments} %*'
        )
    else:
        file = folder / "pulumi-resource-cloudtrain"
        file.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        file.chmod(0o700)


def _ours(error: automation.CommandError) -> CloudtrainError:
    if not (match := re.search(f"{plugin.ERROR_MARK}([0-9a-f]+)", str(error))):
        return CloudtrainError(
            f"Pulumi failed. Run the command again, or `cloudtrain down` to clean up.\n{error}"
        )
    message, tried = json.loads(bytes.fromhex(match[1]))
    return CloudtrainError(message) if tried is None else NoRoomError([Attempt(*a) for a in tried])
