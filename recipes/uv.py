"""uv, which installs everything else: from the host's index, or else through the client."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cloudtrain.errors import UnreachableError
from cloudtrain.recipes.index import index_variables, mirror_variables
from cloudtrain.recipes.probe import script
from cloudtrain.recipes.site import Site, Step

_REQUIREMENT = "uv==0.14.0"
_OLDEST = (0, 9)
DOWNLOAD_SECONDS = 1800


def path(site: Site) -> str:
    return next((uv.path for uv in site.facts.uvs if uv.version >= _OLDEST), f"{site.tools}/uv")


def plan(site: Site) -> Iterator[Step]:
    if not any(uv.version >= _OLDEST for uv in site.facts.uvs):
        yield Step("Installing uv", lambda: _install(site))


def _install(site: Site) -> None:
    for python in site.facts.pythons[:1]:
        if not site.run(script("uv_from_pip.sh", python.path, _REQUIREMENT, path(site))).exit_code:
            return
    site.must(
        script("receive.sh", path(site)),
        f"uv does not run on {site.host.name}. Check its free disk space, or install uv there.",
        stdin=_download(site),
    )


def client_variables(mirrors: dict[str, str]) -> dict[str, str]:
    """What makes the client's uv use this computer's own index."""
    import platformdirs  # only the client has it

    name = "pip.ini" if os.name == "nt" else "pip.conf"
    folders = [
        Path("/etc"),
        *(Path.home() / folder for folder in (".pip", "pip", ".config/pip")),
        platformdirs.user_config_path("pip", appauthor=False, roaming=True),
    ]
    files = [folder / name for folder in folders]
    configs = [file.read_text("utf-8", errors="replace") for file in files if file.is_file()]
    return index_variables(os.environ, configs) | mirror_variables(mirrors)


def _download(site: Site) -> bytes:
    from uv import find_uv_bin

    install = [find_uv_bin(), "pip", "install", "--python", sys.executable]
    with tempfile.TemporaryDirectory() as folder:
        target = ["--target", folder, "--python-platform", f"{site.facts.arch}-unknown-linux-gnu"]
        try:
            subprocess.run(
                [*install, *target, _REQUIREMENT],
                env=os.environ | client_variables(site.mirrors),
                cwd=folder,
                capture_output=True,
                timeout=DOWNLOAD_SECONDS,
                check=True,
                errors="replace",
            )
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            failed = isinstance(error, subprocess.CalledProcessError)
            said = str(error.stderr).strip() if failed else "The download did not end."
            raise UnreachableError(
                "Neither the machine nor this computer could download uv. Check their access to "
                f"a package index.\n{said}"
            ) from None
        return next(file for file in Path(folder).glob("*/uv") if file.is_file()).read_bytes()
