"""Our Pulumi provider, and the only user of Pulumi's experimental provider API.

Pulumi's own AWS provider retries a lack of capacity for most of an hour, which rules out trying
another zone; a dynamic provider pickles code into the state, which an upgrade can break.
"""

import asyncio
import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterator

import filelock
from pulumi.provider.experimental import provider, server
from pulumi.provider.experimental.property_value import PropertyValue

from cloudtrain import __version__
from cloudtrain.basics import aws_errors
from cloudtrain.errors import CloudtrainError
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.resources import KINDS

LOCK_VARIABLE = "CLOUDTRAIN_PLUGIN_LOCK"
CLIENT_VARIABLE = "CLOUDTRAIN_CLIENT_PID"
ERROR_MARK = "cloudtrain-error:"


class Provider(provider.Provider):
    async def create(self, request: provider.CreateRequest) -> provider.CreateResponse:
        inputs = _plain(request.properties)
        cloud, kind = Cloud(inputs["region"], inputs["name"]), KINDS[request.name]
        with _reported():
            made = await asyncio.to_thread(kind.create, cloud, inputs)
        properties = {key: PropertyValue(value) for key, value in (inputs | made).items()}
        return provider.CreateResponse(cloud.name, properties)

    async def diff(self, request: provider.DiffRequest) -> provider.DiffResponse:
        # Replacing a machine would lose its disk, so nothing that exists is ever changed.
        return provider.DiffResponse(changes=False)

    async def delete(self, request: provider.DeleteRequest) -> None:
        state = _plain(request.properties)
        with _reported():
            await asyncio.to_thread(
                KINDS[request.name].delete, Cloud(state["region"], state["name"])
            )


def _plain(properties: dict[str, PropertyValue]) -> dict[str, str]:
    return {key: str(value.value) for key, value in properties.items()}


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    """Pulumi wraps a message in its own text; encoded, ours reaches the user unchanged."""
    try:
        with aws_errors.explained():
            yield
    except CloudtrainError as error:
        report = json.dumps([str(error), getattr(error, "attempts", None)]).encode().hex()
        raise RuntimeError(ERROR_MARK + report) from None


def _end_with_client() -> None:
    """Nothing may be launched once the client that would record it is dead."""
    import psutil

    with contextlib.suppress(psutil.Error):
        client = psutil.Process(int(os.environ[CLIENT_VARIABLE]))
        while client.is_running() and client.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_client, daemon=True).start()
    with filelock.FileLock(os.environ[LOCK_VARIABLE], timeout=60):
        server.main(sys.argv[1:], __version__, Provider())
