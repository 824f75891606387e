"""The `checkpoints` key: a glob under outputs that names what to resume from."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from cloudtrain.checkpoints import naming


class Pattern:
    """As in a shell: `*` stays within a name, `**` spans folders, a final `/` means folders."""

    def __init__(self, glob: str) -> None:
        glob = glob.replace("\\", "/")
        self._parts = [part for part in glob.split("/") if part not in ("", ".")]
        self._folders_only = glob.endswith("/")
        self._wants_temporary = naming.is_temporary("/".join(self._parts))

    def matches(self, path: str, *, is_folder: bool = False) -> bool:
        return (
            (is_folder or not self._folders_only)
            and _matches(self._parts, path.split("/"))
            and (self._wants_temporary or not naming.is_temporary(path))
        )


def _matches(parts: Sequence[str], names: Sequence[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**" and parts[1:]:
        return any(_matches(parts[1:], names[skipped:]) for skipped in range(len(names)))
    return fnmatchcase(names[0], parts[0]) and _matches(parts[1:], names[1:])
