"""A shell, a command or a forwarded port, where the job runs."""

import contextlib
import shlex
import sys
from collections.abc import Sequence

from cloudtrain import state
from cloudtrain.basics.waiting import A_YEAR
from cloudtrain.client.link import Link
from cloudtrain.errors import UsageError
from cloudtrain.hosts import tunnel


def shell(link: Link, command: Sequence[str], forwards: Sequence[tunnel.Forward]) -> int:
    # One word is a shell line, as for ssh; several are a command and its arguments.
    words = ["-c", command[0] if len(command) == 1 else shlex.join(command)] if command else []
    link.agent.latest_run()  # installs the agent if it is missing
    terminal, host, say = (
        link.console.interactive and sys.stdout.isatty(),
        link.host,
        link.console.say,
    )
    with contextlib.ExitStack() as stack:
        for bind, port, target, target_port in forwards:
            server = stack.enter_context(tunnel.listen(bind, port))
            stack.enter_context(tunnel.forwarding(host, server, target, target_port, say))
            say(f"Forwarding {bind}:{port} to {target}:{target_port} on {link.provider.label}.")
        if forwards and not (command or terminal):
            # There is nobody to type at a shell. This ends when the link does.
            with contextlib.closing(host.start(["cat"])) as process:
                process.read_some(A_YEAR)
            return 1
        return host.attach([*link.command("execute"), "bash", "--norc", *words], terminal=terminal)


def ssh_config(link: Link) -> str:
    from cloudtrain.hosts.ssh_block import block

    if not (route := link.provider.route()):
        raise UsageError("This project trains on this computer, so it needs no SSH.")
    text = f"# The project is in {link.work_folder}\n" if link.machine.root else ""
    if link.provider.rents:
        text += "# Print this again after the machine has restarted, or your address has changed.\n"
    name, rank = link.machine.name.rpartition("-")[0], link.machine.rank
    alias = f"cloudtrain-{name}" + (f"-{rank}" if rank else "")
    return text + block(alias, route, state.home() / "known_hosts", link.state.machine_folder)
