"""Hiding secrets in output that arrives in parts."""

import re
from collections.abc import Iterable

_MASK = b"***"
# Hiding every `1` would protect nothing and spoil the log.
_SHORTEST = 4


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        # A secret of several lines may be printed line by line.
        forms = {form.strip() for secret in secrets for form in (secret, *secret.splitlines())}
        encoded = (form.encode(errors="surrogateescape") for form in forms)
        self._secrets = sorted((s for s in encoded if len(s) >= _SHORTEST), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """What is safe to show. An end that may be the start of a secret waits for the rest."""
        if not self._secrets:
            return data
        data = self._held + data
        starts = range(max(0, len(data) - len(self._secrets[0]) + 1), len(data))
        cut = next((at for at in starts if self._may_begin(data[at:])), len(data))
        for match in self._pattern.finditer(data):
            if match.start() < cut < match.end():
                cut = match.start()
        self._held = data[cut:]
        return self._pattern.sub(_MASK, data[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(_MASK, held) if held else b""

    def _may_begin(self, end: bytes) -> bool:
        return any(len(secret) > len(end) and secret.startswith(end) for secret in self._secrets)
