#!/bin/bash
# Usage: watchdog SECONDS FILE. Stops the machine when nothing has used it for that long;
# a number in FILE takes the place of SECONDS. It needs neither the agent nor the client.
uptime_seconds() { read -r up _ </proc/uptime && echo "${up%.*}"; }

in_use() {
  pgrep -f '^sshd(-session)?: [^ ]+@|/cloudtrain/agent/' >/dev/null ||
    grep -qs CLOUDTRAIN_RUN_ID= /proc/[0-9]*/environ
}

# The client needs a moment after a boot, however short the limit is.
least=120
used=$(uptime_seconds)
while sleep 2; do
  read -r limit <"$2"
  [[ $limit =~ ^[0-9]+$ ]] || limit=$1
  now=$(uptime_seconds)
  if in_use; then
    used=$now least=0
  elif ((now - used >= limit && now - used >= least)); then
    shutdown -h now
  fi
done
