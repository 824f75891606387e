#!/bin/bash
# Usage: while_connected.sh COMMAND... Ends it when the client's end of stdin closes.
exec 3<&0
"$@" </dev/null 3<&- &
program=$!
{ cat <&3 && kill $program; } &>/dev/null &
wait $program
