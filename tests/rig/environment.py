"""What a login needs from this machine in order to install packages."""

import os
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from tests import tools

PASSED = ["SSL_CERT_*", "*_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_*", "UV_*", "*_PROXY", "NO_GCE_CHECK"]
# Read at import, before any test changes them.
INHERITED = {
    name: value
    for name, value in os.environ.items()
    if any(fnmatch(name.upper(), pattern) for pattern in PASSED)
    and name not in ("UV_PYTHON", "UV_PROJECT_ENVIRONMENT")
}


def without_proxy(env, address="127.0.0.1"):
    """The variables that keep requests for our own servers away from any proxy."""
    hosts = ",".join(filter(None, [env.get("no_proxy") or env.get("NO_PROXY"), address]))
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def uv_cache(folder):
    """One cache for all hosts, on `folder`'s file system so that uv can link instead of copy."""
    for parent in tools.CACHE, Path(tempfile.gettempdir(), f"cloudtrain-tests-{os.getuid()}"):
        cache = parent / "uv"
        cache.mkdir(parents=True, exist_ok=True)
        if cache.stat().st_dev == folder.stat().st_dev:
            break
    return cache.resolve()


def login_environment(folder):
    return {
        **INHERITED,
        **without_proxy(INHERITED),
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "PATH": f"{folder}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "UV_CACHE_DIR": str(uv_cache(folder)),
    }
