#!/bin/bash
# Usage: install_agent.sh UV PYTHON FOLDER, with the agent's zip on stdin.
set -e
draft=$3.$$
trap 'rm -rf "$draft"' EXIT
mkdir -p "$draft"
cat >"$draft/agent.zip"
"$2" -I -m zipfile -e "$draft/agent.zip" "$draft/lib"
rm "$draft/agent.zip"
"$1" pip install --quiet --python "$2" --target "$draft/lib" -r "$draft/lib/requirements.txt"
ln -s "$2" "$draft/python"
# Another project may have been quicker.
works() { "$1/python" -I -S "$1/lib" serve / / outputs "" </dev/null &>/dev/null; }
works "$3" || { rm -rf "$3" && mv -T "$draft" "$3"; } || works "$3"
