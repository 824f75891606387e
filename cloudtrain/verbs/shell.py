"""A shell or a command, in the job's folder and environment."""

import shlex
import sys
from collections.abc import Sequence

from cloudtrain.link import Link


def shell(link: Link, command: Sequence[str]) -> int:
    # One word is a shell line, as for ssh; several are a command and its arguments.
    words = ["-c", command[0] if len(command) == 1 else shlex.join(command)] if command else []
    link.agent.latest_run()  # installs the agent if it is missing
    terminal = link.console.interactive and sys.stdout.isatty()
    return link.host.attach([*link.command("execute"), "bash", "--norc", *words], terminal=terminal)
