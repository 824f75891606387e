#!/bin/bash
# Usage: setup.sh NOTE VERSION COMMAND. Writes VERSION into NOTE if COMMAND succeeds.
set -e
rm -f "$1"
command=$3
# A script saved on Windows lacks the executable bit, and has CRLF and perhaps a BOM.
starts_with_script="^((ba)?sh +)?(\"[^\"]+\"|'[^']+'|[^[:space:]]+)( .*)?$"
if [[ $command =~ $starts_with_script ]]; then
  original=${BASH_REMATCH[3]//[\"\']/} rest=${BASH_REMATCH[4]}
  if [[ ${original,,} == *.sh && -f $original ]]; then
    text=$(<"$original")
    text=${text#$'\xef\xbb\xbf'}
    text=${text//$'\r\n'/$'\n'}
    # Beside the original, since a script may look for files from where it lies.
    export clean=$original.cloudtrain-$$
    trap 'rm -f "$clean"' EXIT
    printf '%s\n' "${text//$'\r'/$'\n'}" >"$clean"
    command="bash \"\$clean\"$rest"
  fi
fi
bash --norc -eo pipefail -c "$command" </dev/null
echo "$2" >"$1"
