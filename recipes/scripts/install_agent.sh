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
if [ -d "$3" ]; then
  # Another project was quicker, or the Python that it used is gone.
  [ -x "$3/python" ] || { rm -rf "$3" && mv -T "$draft" "$3"; }
else
  mv -T "$draft" "$3" || [ -x "$3/python" ]
fi
