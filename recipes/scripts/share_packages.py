"""Run by the host's own Python: lets the environment named see that Python's packages."""

import glob
import os
import site
import sys

folders = [*site.getsitepackages(), *([site.USER_SITE] if site.ENABLE_USER_SITE else [])]
(target,) = glob.glob(os.path.join(glob.escape(sys.argv[1]), "lib", "python*", "site-packages"))
with open(os.path.join(target, "zz-host-packages.pth"), "w") as file:
    file.writelines(f"import site; site.addsitedir({folder!a})\n" for folder in folders)
