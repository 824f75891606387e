#!/bin/bash
# Usage: receive.sh PROGRAM. Installs the program on stdin, if it arrives whole and runs here.
set -e
trap 'rm -f "$1.$$"' EXIT
mkdir -p "${1%/*}"
cat >"$1.$$"
chmod +x "$1.$$"
"$1.$$" --version
mv -f "$1.$$" "$1"
