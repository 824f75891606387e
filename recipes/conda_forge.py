"""Packages from conda-forge: fetched by the client, or installed on the host."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cloudtrain.errors import UnreachableError
from cloudtrain.recipes.probe import script
from cloudtrain.recipes.site import Site

_SECONDS = 1800


def install(site: Site, prefix: str, specs: list[str]) -> None:
    """With micromamba, which is sent through the client: the host may have no way to unpack it."""
    micromamba, arch, wanted = f"{site.tools}/micromamba", site.facts.arch, " and ".join(specs)
    if site.run([micromamba, "--version"]).exit_code:
        with tempfile.TemporaryDirectory() as folder:
            platform = "linux-64" if arch == "x86_64" else f"linux-{arch}"
            fetch(["micromamba 2.*"], Path(folder), site.mirrors.get("conda"), platform)
            program = Path(folder, "bin", "micromamba").read_bytes()
        problem = f"Can't install micromamba on {site.host.name}. Check its free disk space."
        site.must(script("receive.sh", micromamba), problem, stdin=program)
    certificates = site.variables.get("SSL_CERT_FILE")
    options = ["--channel", _channel(site.variables.get("CONDA_CHANNEL_ALIAS"))]
    options += ["--ssl-verify", certificates] if certificates else []
    site.must(
        script("conda_install.sh", site.facts.root, prefix, *options, *specs),
        f"{site.host.name} can't get {wanted} from conda-forge. Name a mirror in `mirrors.conda`.",
    )


def fetch(specs: list[str], folder: Path, mirror: str | None, platform: str | None = None) -> None:
    """Unpack these packages, without their dependencies, into `folder`."""
    import asyncio  # slow to load, and seldom needed

    channel = _channel(mirror or os.environ.get("CONDA_CHANNEL_ALIAS"))
    try:
        # In a thread, since a notebook's own event loop is running in this one.
        with ThreadPoolExecutor(1) as pool:
            work = asyncio.wait_for(_fetch(specs, folder, channel, platform), _SECONDS)
            pool.submit(asyncio.run, work).result()
    except Exception as error:  # rattler's errors share no base class
        raise UnreachableError(
            f"Can't get {' and '.join(specs)} from conda-forge ({str(error) or 'no answer'}). "
            "Check this computer's network, or name a mirror in `mirrors.conda`."
        ) from error


def _channel(mirror: str | None) -> str:
    return f"{mirror.rstrip('/')}/conda-forge" if mirror else "conda-forge"


async def _fetch(specs: list[str], folder: Path, channel: str, platform: str | None) -> None:
    import rattler
    from rattler.package_streaming import download_and_extract

    subdir = rattler.Subdir(platform) if platform else rattler.Subdir.current()
    gateway = rattler.Gateway()
    for spec in specs:
        answers = await gateway.query([channel], [subdir], [spec], recursive=False)
        records = [record for answer in answers for record in answer]
        if not records:
            raise LookupError(f"it has none for {subdir}")
        best = max(records, key=lambda record: (record.version, record.build_number))
        await download_and_extract(rattler.Client.default_client(), best.url, folder, best.sha256)
