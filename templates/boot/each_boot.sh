# Runs as root at every boot. infra/boot.py puts the variables in front.
own=/var/lib/cloudtrain
aws="python3 -I $own/aws.py"
home=$(getent passwd "$LOGIN" | cut -d: -f6)
root=$home/cloudtrain
as_login() { (cd / && sudo -u "$LOGIN" -H "$@"); }

# Before all else, so that the bill ends whatever fails below.
ALONE=yes setsid bash $own/watchdog.sh "$root/projects/$PROJECT" \
  "$aws limits" "$aws stop" </dev/null &>/dev/null &

if ! grep -qsF "$PUBLIC_KEY" "$home/.ssh/authorized_keys"; then
  install -d -m 700 -o "$LOGIN" -g "$LOGIN" "$home/.ssh"
  echo "$PUBLIC_KEY" >>"$home/.ssh/authorized_keys"
  chown "$LOGIN:$LOGIN" "$home/.ssh/authorized_keys"
  chmod 600 "$home/.ssh/authorized_keys"
  # A login from a laptop that was closed must not count as work for ever.
  printf 'ClientAliveInterval 30\nClientAliveCountMax 4\n' >/etc/ssh/sshd_config.d/10-cloudtrain.conf
  systemctl try-reload-or-restart ssh
fi

# Otherwise the end of any SSH login deletes the shared memory of a job that was started from here.
loginctl enable-linger "$LOGIN" 2>/dev/null

start_agent() {
  # A spot machine's replacement gets the agent as the one before it had it.
  if [ -n "$SPOT" ] && [ ! -e "$root/boot" ]; then
    $aws get agent.tar.gz $own/agent.tar.gz || { (($? == 3)); return; }
    as_login mkdir -p "$root"
    as_login tar -xzf - -C "$root" <$own/agent.tar.gz || return
    rm $own/agent.tar.gz
  fi
  [ ! -e "$root/boot" ] || as_login bash "$root/boot" </dev/null
}
try() {
  for _ in {1..20}; do
    "$@" && return
    sleep 5
  done
}

try start_agent
# Only now may a client come in. It learns the host key through the bucket, not on trust.
try $aws introduce
