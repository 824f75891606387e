"""Programs from conda-forge, fetched by the client."""

import asyncio
import os
from pathlib import Path

from cloudtrain.errors import UnreachableError

_SECONDS = 1800


def fetch(specs: list[str], folder: Path, platform: str | None = None) -> None:
    """Unpack these packages, without their dependencies, into `folder`."""
    try:
        asyncio.run(asyncio.wait_for(_fetch(specs, folder, platform), _SECONDS))
    except Exception as error:  # rattler's errors share no base class
        raise UnreachableError(
            f"Can't get {' and '.join(specs)} from conda-forge ({str(error) or 'no answer'}). "
            "Check this computer's network, or name a mirror in CONDA_CHANNEL_ALIAS."
        ) from error


async def _fetch(specs: list[str], folder: Path, platform: str | None) -> None:
    import rattler
    from rattler.package_streaming import download_and_extract

    mirror = os.environ.get("CONDA_CHANNEL_ALIAS")
    channel = rattler.Channel(f"{mirror.rstrip('/')}/conda-forge" if mirror else "conda-forge")
    subdir = rattler.Subdir(platform) if platform else rattler.Subdir.current()
    gateway = rattler.Gateway()
    for spec in specs:
        answers = await gateway.query([channel], [subdir], [spec], recursive=False)
        records = [record for answer in answers for record in answer]
        if not records:
            raise LookupError(f"it has none for {subdir}")
        best = max(records, key=lambda record: (record.version, record.build_number))
        await download_and_extract(rattler.Client.default_client(), best.url, folder, best.sha256)
