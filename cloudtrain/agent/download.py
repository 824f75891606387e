"""Downloading one URL, carrying on where a broken attempt stopped."""

import time
import urllib.error
import urllib.request
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path

from cloudtrain.errors import CloudtrainError

_FRUITLESS_TRIES = 5


def download(url: str, file: Path, advance: Callable[[int], None]) -> None:
    """`file` appears only when it is whole."""
    partial, tag = (file.with_name(f".{file.name}.{end}") for end in ("partial", "tag"))
    file.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    failures = 0
    while True:
        had = partial.stat().st_size
        try:
            _append(url, partial, tag, advance)
            break
        except (urllib.error.URLError, HTTPException, ConnectionError, TimeoutError) as error:
            status = getattr(error, "code", 500)
            if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                partial.write_bytes(b"")
            failures = 0 if partial.stat().st_size > had else failures + 1
            if failures == _FRUITLESS_TRIES or (status < 500 and status not in (416, 429)):
                # The query may be a signature.
                cause = error if status != 500 else getattr(error, "reason", error)
                raise CloudtrainError(f"{url.partition('?')[0]}: {cause}") from error
            time.sleep(failures)
    partial.rename(file)
    tag.unlink(missing_ok=True)


def _append(url: str, partial: Path, tag: Path, advance: Callable[[int], None]) -> None:
    headers = {"User-Agent": "cloudtrain"}
    if had := partial.stat().st_size:
        headers["Range"] = f"bytes={had}-"
        # If the file has changed meanwhile, the server sends all of the new one.
        if tag.exists():
            headers["If-Range"] = tag.read_text()
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60) as answer:
        if version := answer.headers["ETag"] or answer.headers["Last-Modified"]:
            tag.write_text(version)
        with partial.open("ab" if answer.status == HTTPStatus.PARTIAL_CONTENT else "wb") as stream:
            while block := answer.read1(1 << 20):
                stream.write(block)
                advance(len(block))
        if answer.length:
            raise ConnectionError("the server hung up early")
