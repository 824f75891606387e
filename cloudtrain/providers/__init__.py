"""Providers give machines and take them back. All that happens in between is the same code."""

from cloudtrain.console import Console
from cloudtrain.providers.base import Provider
from cloudtrain.state import MachineRecord, State


def provider_for(machine: MachineRecord, state: State, console: Console) -> Provider:
    # Imported here, so that nobody waits for the libraries of a provider they don't use.
    if machine.provider == "aws":
        from cloudtrain.providers.aws import AwsProvider

        return AwsProvider(machine, state, console)
    if machine.provider == "ssh":
        from cloudtrain.providers.ssh import SshProvider

        return SshProvider(machine, state, console)
    from cloudtrain.providers.local import LocalProvider

    return LocalProvider(machine, state, console)
