#!/bin/bash
# Usage: install_launcher.sh PYTHON PACKAGE, with the package's zip on stdin.
set -e
site=$("$1" -Ic 'import sysconfig; print(sysconfig.get_paths()["purelib"])')
cat >"$site/$2.zip"
rm -rf "${site:?}/$2"
"$1" -I -m zipfile -e "$site/$2.zip" "$site"
rm "$site/$2.zip"
