"""The ways in which people write down an SSH host."""

import getopt
import re
import shlex
from dataclasses import dataclass, field

_SSH_OPTIONS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_OPTION_NAMES = {"-p": "port", "-l": "user", "-i": "identityfile", "-J": "proxyjump"}
_ADDRESS = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s/]+)@)?"
    r"(?:\[(?P<bracketed>[\w:.%]+)\]|(?P<host>\w[\w.-]*))(?::(?P<port>\d+))?/?"
)


@dataclass
class Address:
    host: str  # a name, a number or an alias from the ssh config
    options: dict[str, str] = field(default_factory=dict)  # named as in an ssh config

    def __str__(self) -> str:
        user, port = self.options.get("user"), self.options.get("port")
        return (f"{user}@" if user else "") + self.host + (f":{port}" if port else "")


def parse_address(text: str) -> Address:
    """Reads `user@host:port` or a pasted ssh command. Raises ValueError."""
    hint = "expected user@host, user@host:port, an alias or a line like `ssh -p 2222 user@host`"
    # Backslashes are Windows paths here, not escapes.
    words = shlex.split(text.replace("\\", "\\\\"))
    if words[:1] == ["ssh"] and len(words) > 1:
        del words[0]
    try:
        flags, rest = getopt.gnu_getopt(words, _SSH_OPTIONS)
    except getopt.GetoptError as error:
        raise ValueError(f"{error.msg}; {hint}") from None
    if len(rest) != 1 or not (match := _ADDRESS.fullmatch(rest[0])):
        raise ValueError(hint)

    options = {name: match[name] for name in ("user", "port") if match[name]}
    for flag, value in flags:
        if flag == "-o":
            name, _, setting = re.sub(r"\s*[= ]\s*", "=", value, count=1).partition("=")
            options[name.lower()] = setting
        elif flag in _OPTION_NAMES:
            options[_OPTION_NAMES[flag]] = value
    port = options.get("port", "22")
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError(f"the port must be a number from 1 to 65535, not {port}")
    return Address(match["bracketed"] or match["host"], options)
