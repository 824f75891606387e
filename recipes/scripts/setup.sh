#!/bin/bash
# Usage: setup.sh NOTE VERSION COMMAND. Writes VERSION into NOTE if COMMAND succeeds.
set -e
rm -f "$1"
# A script saved on Windows lacks the executable bit, and has CRLF and perhaps a BOM.
if [[ $3 =~ ^((ba)?sh\ +)?([^[:space:]]+\.sh)(\ .*)?$ && -f ${BASH_REMATCH[3]} ]]; then
  original=${BASH_REMATCH[3]} rest=${BASH_REMATCH[4]}
  text=$(<"$original")
  text=${text#$'\xef\xbb\xbf'}
  export clean=$original.cloudtrain-$$
  trap 'rm -f "$clean"' EXIT
  printf '%s\n' "${text//$'\r'/}" >"$clean"
  set -- "$1" "$2" "bash \"\$clean\"$rest"
fi
bash --norc -eo pipefail -c "$3" </dev/null
echo "$2" >"$1"
