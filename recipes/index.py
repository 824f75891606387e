"""A computer's pip settings, said in the variables that uv reads: uv ignores pip's files."""

import configparser
import contextlib
import re
from collections.abc import Mapping, Sequence

_FOR_UV = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "proxy": "ALL_PROXY",
}
_UV_INDEXES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL")


def index_variables(
    variables: Mapping[str, str],
    pip_configs: Sequence[str],
    uv_configs: Sequence[str] = (),
    certificates: Sequence[str] = (),
) -> dict[str, str]:
    """What to add to `variables`. Settings made for uv itself win."""
    parser = configparser.RawConfigParser(strict=False)
    for text in pip_configs:
        with contextlib.suppress(configparser.Error):
            parser.read_string(text.removeprefix("\ufeff"))
    pip = {
        name.replace("_", "-"): value
        for section in ("global", "install")
        if parser.has_section(section)
        for name, value in parser.items(section)
    }
    pip |= {n[4:].lower().replace("_", "-"): v for n, v in variables.items() if n[:4] == "PIP_"}
    own_index = re.search(r"^\s*(\[\[index\]\]|index-url)", "\n".join(uv_configs), re.M)
    if own_index or any(name in variables for name in _UV_INDEXES):
        pip = {name: value for name, value in pip.items() if not name.endswith("index-url")}

    # Requirements files are written for pip, which takes the best version from any index.
    added = {"UV_INDEX_STRATEGY": "unsafe-best-match", "UV_HTTP_TIMEOUT": "300"}
    bundles = [variables.get("REQUESTS_CA_BUNDLE"), variables.get("CURL_CA_BUNDLE"), *certificates]
    if bundle := next(filter(None, bundles), None):
        added["SSL_CERT_FILE"] = bundle
    added |= {uv: " ".join(pip[name].split()) for name, uv in _FOR_UV.items() if pip.get(name)}
    return {name: value for name, value in added.items() if name not in variables}


def mirror_variables(mirrors: Mapping[str, str]) -> dict[str, str]:
    """The config's `mirrors`, for our installs and for those of the setup command and the job."""
    names = {
        "pypi": ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"),
        "conda": ("CONDA_CHANNEL_ALIAS",),
        "huggingface": ("HF_ENDPOINT",),
    }
    return {name: url for kind, url in mirrors.items() for name in names[kind]}
