#!/bin/bash
# Usage: probe.sh DIR LOGIN. Prints what the host has, as NUL-ended "kind value" records.
exec 2>/dev/null </dev/null
say() { printf '%s %s\0' "$1" "$2"; }
within() { if type timeout >/dev/null; then timeout -k 1 "$@"; else "${@:2}"; fi; }
variables() { for name in $(compgen -e); do printf '%s=%s\0' "$name" "${!name}"; done; }

case $1 in
  /*) root=$1 ;;
  "~" | "~/"*) root=$HOME${1#"~"} ;;
  *) root=$HOME/$1 ;;
esac
root=${root%/}/cloudtrain
say root "$root"
say system "$(uname -sm)"
mkdir -p "$root/tools" && [ -w "$root" ] && say writable yes

# Python, CUDA and mirrors are often set up only for interactive logins.
if [ "$2" = yes ]; then
  within 20 bash -lic "$(declare -f variables); variables >\"\$0\"" "$root/tools/login.$$" >/dev/null
  while IFS= read -r -d '' line; do
    name=${line%%=*}
    [ "${!name-}" = "${line#*=}" ] || { say login "$line"; export -- "$line"; }
  done <"$root/tools/login.$$"
  rm -f "$root/tools/login.$$"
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
for name in python3 python python3.{13,12,11,10,9} "$root"/tools/python-*/bin/python \
  {"$HOME",/opt}/{miniconda3,anaconda3,miniforge3,conda}/bin/python /usr/bin/python3; do
  path=$(type -P "$name") || continue
  rank=$((rank + 1))
  {
    about=$(within 20 "$path" -Ic 'import sys, ssl, ctypes; print("%d.%d" % sys.version_info[:2], sys.executable)') &&
      say python "$rank $about"
  } &
done

for device in /sys/bus/pci/devices/*; do
  read -r class <"$device/class" && read -r vendor <"$device/vendor" &&
    [[ $class == 0x03* && $vendor == 0x10de ]] && say nvidia-hardware yes
done
if type nvidia-smi >/dev/null; then
  if answer=$(within 60 nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>&1); then
    while read -r line; do say gpu "$line"; done <<<"$answer"
  else
    say driver-error "${answer:-nvidia-smi hangs}"
  fi
fi
wait
