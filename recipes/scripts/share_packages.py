"""Run by the host's own Python: lets the environment named use that Python's packages."""

import configparser
import contextlib
import re
import shlex
import site
import sys
from pathlib import Path

# Both a shell script and a Python one, since a #! line can't hold a space.
PROGRAM = """#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
import sys
from {module} import {first}
if __name__ == "__main__":
    sys.exit({function}())
"""
SYSTEM = "/usr/lib/python3/dist-packages"

env = Path(sys.argv[1])
folders = [
    *site.getsitepackages(),
    *([site.getusersitepackages()] if site.ENABLE_USER_SITE else []),
]
(target,) = env.glob("lib/python*/site-packages")
with (target / "zz-host-packages.pth").open("w") as file:
    file.writelines(f"import site; site.addsitedir({folder!a})\n" for folder in folders)

# The host's own `torchrun` may not be on the PATH, and would not see the project's requirements.
python = shlex.quote(str(env / "bin" / "python"))
for listing in (f for d in folders if d != SYSTEM for f in Path(d).glob("*/entry_points.txt")):
    points = configparser.ConfigParser(delimiters="=", interpolation=None)
    points.optionxform = str  # type: ignore[method-assign,assignment]
    with contextlib.suppress(configparser.Error, OSError, ValueError):
        points.read(str(listing), "utf-8")
        for name, point in points.items("console_scripts"):
            module, function = re.findall(r"[\w.]+", point)[:2]
            program, first = env / "bin" / Path(name).name, function.partition(".")[0]
            if not (program.exists() or re.match(r"pip[\d.]*$", name)):
                text = PROGRAM.format(python=python, module=module, first=first, function=function)
                program.write_text(text, "utf-8")
                program.chmod(0o755)
