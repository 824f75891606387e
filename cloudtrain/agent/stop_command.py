"""The command that ends a host's bill: trying it without running it, and running it."""

import os
import shlex
import subprocess

from cloudtrain.agent import environment
from cloudtrain.agent.place import Place

_SECONDS = 120
_ROOT_ONLY = ("shutdown", "poweroff", "halt", "systemctl", "init")


def obstacle(place: Place, command: str) -> str | None:
    """Why it could not run, as far as its first program shows."""
    if problem := _bash(place, "-n", "-c", command):
        return problem
    words = [word for word in shlex.split(command) if "=" not in word]
    with_sudo = words[:1] == ["sudo"]
    words = [word for word in words[1:] if word != "-n"] if with_sudo else words
    program = words[0].rstrip(";") if words else "true"
    if with_sudo:
        allowed = '{ sudo -n true || sudo -n -l "$@"; } && PATH=$PATH:/sbin:/usr/sbin type -- "$1"'
        if program[0] != "-" and _bash(place, "-c", allowed, "-", *words):
            return f"sudo won't run `{program}` without a password"
    elif os.path.basename(program) in _ROOT_ONLY and os.getuid():
        return f"only root may run `{program}`; put `sudo` in front"
    elif program[0] not in "({$" and _bash(place, "-c", _RUNNABLE, os.path.expanduser(program)):
        return f"there is no program `{program}` that this login may run"
    return None


def run(place: Place, command: str) -> str | None:
    """What went wrong, if anything did."""
    return _bash(place, "-c", command)


_RUNNABLE = 'found=$(command -v -- "$0") && [[ $found != */* || -x $found ]]'


def _bash(place: Place, *arguments: str) -> str | None:
    try:
        done = subprocess.run(
            ["bash", "--norc", *arguments],
            env=environment.of_login(place),
            cwd=os.path.expanduser("~"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"it had not finished after {_SECONDS} seconds"
    said = done.stdout.decode(errors="replace").strip()[-300:]
    return (
        f"exit code {done.returncode}" + (f": {said}" if said else "") if done.returncode else None
    )
