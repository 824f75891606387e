#!/bin/bash
# Usage: probe.sh DIR LOGIN DRIVER_SECONDS
# Prints what the host has, as NUL-ended "kind value" records.
exec 2>/dev/null </dev/null
say() { printf '%s %s\0' "$1" "$2"; }
within() { if type timeout >/dev/null; then timeout -k 1 "$@"; else "${@:2}"; fi; }
variables() { for name in $(compgen -e); do printf '%s=%s\0' "$name" "${!name}"; done; }
login_variables() {
  case $SHELL in */zsh | */fish) shell=$SHELL ;; *) shell=bash ;; esac
  # TMUX keeps a profile from starting tmux.
  export TMUX=none CLOUDTRAIN_DUMP="$(declare -f variables); variables; printf '\\0'"
  within 20 "$shell" -l -i -c 'exec bash --norc -c "$CLOUDTRAIN_DUMP" >&9' 9>&1 >/dev/null
  printf '\0'
}

case $1 in
  /*) root=$1 ;;
  "~" | "~/"*) root=$HOME${1#"~"} ;;
  *) root=$HOME/$1 ;;
esac
root=${root%/}/cloudtrain
say root "$root"
say home "$HOME"
say system "$(uname -sm)"
existing=$root
until [ -e "$existing" ] || [ -z "$existing" ]; do existing=${existing%/*}; done
[ -d "$existing/" ] && [ -w "$existing/" ] && [[ $existing != /proc* ]] && say writable yes

# Python, CUDA and mirrors are often set up only for interactive logins.
if [ "$2" = yes ]; then
  # It ends with a mark, since a daemon that the profile starts would keep the pipe open.
  while IFS= read -r -d '' line && [ -n "$line" ]; do
    name=${line%%=*}
    [ "${!name-}" = "${line#*=}" ] || [ "$name" = TMUX ] || { say login "$line"; export -- "$line"; }
  done < <(login_variables)
fi
for name in $(compgen -e); do
  case $name in PIP_* | UV_* | SSL_CERT_* | *_CA_BUNDLE) say variable "$name=${!name}" ;; esac
done
config=${XDG_CONFIG_HOME:-$HOME/.config}
for file in /etc/xdg/pip/pip.conf /etc/pip.conf "$HOME/.pip/pip.conf" "$config/pip/pip.conf" "$PIP_CONFIG_FILE"; do
  [ -f "$file" ] && say pip-config "$(<"$file")"
done
for file in /etc/uv/uv.toml "$config/uv/uv.toml"; do
  [ -f "$file" ] && say uv-config "$(<"$file")"
done
for file in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
  [ -f "$file" ] && say certificates "$file"
done

for uv in "$root/tools/uv" "$(type -P uv)"; do
  version=$("$uv" --version) && version=${version#uv } && say uv "${version%% *} $uv"
done

rank=0
for name in python3 python python3.{13,12,11,10,9,8,7} "$root"/tools/python-*/bin/python \
  {"$HOME",/opt}/{miniconda3,anaconda3,miniforge3,conda}/bin/python /usr/bin/python3; do
  path=$(type -P "$name") || continue
  rank=$((rank + 1))
  {
    about=$(within 20 "$path" -Ic 'import sys, ssl, ctypes; print("%d.%d" % sys.version_info[:2], sys.executable)') &&
      say python "$rank $about"
  } &
done

for device in /sys/bus/pci/devices/*; do
  read -r class <"$device/class" && read -r vendor <"$device/vendor" && read -r id <"$device/device" || continue
  [[ $class == 0x03* ]] && say display "$vendor $id"
  [[ $class == 0x0680* && $vendor == 0x10de ]] && say nvswitch yes
  [[ $class == 0x03* && $vendor == 0x10de ]] && hardware=yes
done
[ -e /dev/nvidiactl ] && say nvidia-device-files yes
patience=${3:-60}
ask_driver() { within "$patience" nvidia-smi --format=csv,noheader "--query-gpu=name,driver_version,pci.device_id$1" 2>&1; }
if type nvidia-smi >/dev/null; then
  # Drivers before 510 don't know the last field.
  if answer=$(ask_driver ,compute_cap) || { [[ $answer == *compute_cap* ]] && answer=$(ask_driver); }; then
    while read -r line; do say card "$line"; done <<<"$answer"
    hardware=
  else
    say driver-error "$answer" # empty if it hangs
  fi
fi

# Only where a driver must be installed: a refused sudo is reported to the administrator.
if [ -n "$hardware" ]; then
  say distribution "$(. /etc/os-release && echo "$ID")"
  if [ -e /run/systemd/container ] || [ ! -d /run/systemd/system ]; then
    say container yes
  elif [ "$UID" = 0 ]; then
    say privilege root
  elif [ "$2" = yes ] && type sudo >/dev/null; then
    if sudo -n true; then say privilege sudo; else say privilege password; fi
  fi
fi
wait
