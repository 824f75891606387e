#!/bin/bash
# Usage: watchdog.sh PROJECT LIMITS STOP. Ends the bill if the agent's guard is dead or stuck.
# PROJECT is the project's folder. LIMITS and STOP are commands: the first prints the line that
# spending/limits.py calls the backstop, and exits 3 once we are not needed.
project=$1 limits=$2 stop=$3
grace=300
never=10000000000
printf -v started '%(%s)T' -1
now=$started used=$started asked=0
serial=0 idle=$never deadline=$never written=$started affordable=$never
# The client needs a moment after a boot, however short the idle limit is.
least=120

read_limits() {
  local line
  line=$(bash -c "$limits")
  (($? == 3)) && exit
  [[ $line =~ ^[0-9]+(\ [0-9]+){4}$ ]] && read -r serial idle deadline written affordable <<<"$line"
  asked=$now
}

guard_lives() {
  local pid beat
  read -r pid beat <"$project/guard.beat" && [ -e "/proc/$pid" ] && ((now - beat < 120))
} 2>/dev/null

jobs_here() { grep -lsz '^CLOUDTRAIN_RUN_ID=' /proc/[0-9]*/environ; }
supervisors() {
  grep -lszx -e supervise -e recover /proc/[0-9]*/cmdline | xargs -r grep -lszxF "$project" | cut -d/ -f3
}

in_use() {
  # A login counts once it is seen twice, so that asking for the status keeps nothing alive.
  local before=$logins
  logins=$(grep -lszE '^sshd(-session)?: [^ [][^ ]* *$' /proc/[0-9]*/cmdline)
  [ -n "$(jobs_here)$(supervisors)" ] || { [ -n "$before" ] && grep -qxF "$before" <<<"$logins"; }
}

# Sets `reached`.
look() {
  local slack=0
  reached=
  guard_lives && slack=$grace
  if ((slack)) || in_use; then
    used=$now least=0
  elif ((now - used >= idle && now - used >= least)); then
    reached=idle
  fi
  ((now >= deadline + slack)) && reached='time'
  ((now >= (written > started ? written : started) + affordable + slack)) && reached=budget
  [ -n "$reached" ]
}

while sleep 3; do
  printf -v now '%(%s)T' -1
  guard_lives && every=60 || every=10
  ((now - asked >= every)) && read_limits
  look && read_limits && look || continue

  # The supervisor lets the job save, and backs it up.
  if ! guard_lives && kill $(supervisors) 2>/dev/null; then
    for ((waited = 0; waited < grace - 60; waited++)); do
      [ -n "$(supervisors)" ] && sleep 1 || break
    done
  fi
  # Another project's job is not ours to cut off.
  jobs_here | xargs -r grep -LszF "VIRTUAL_ENV=$project/" | grep -q . && [ -z "$ALONE" ] && continue
  printf -v CLOUDTRAIN_STINT '{"serial": %d, "start": %d, "end": %(%s)T, "outcome": "%s", "version": 1}' \
    "$serial" "$started" -1 "$reached"
  echo "$CLOUDTRAIN_STINT" >"$project/stop.json"
  CLOUDTRAIN_STINT=$CLOUDTRAIN_STINT bash -c "$stop" && [ -z "$ALONE" ] && exit
  sleep 30
done
