#!/bin/bash
# Runs as root at every boot.
own=/var/lib/cloudtrain
. $own/settings
home=$(getent passwd "$LOGIN" | cut -d: -f6)
root=$home/cloudtrain
as_login() { (cd / && sudo -u "$LOGIN" -H "$@"); }

# Before all else, so that the bill ends whatever fails below.
ALONE=yes setsid bash $own/watchdog.sh "$root/projects/$PROJECT" \
  "bash $own/aws.sh limits" "bash $own/aws.sh stop" </dev/null &>/dev/null &

if ! grep -qsF "$PUBLIC_KEY" "$home/.ssh/authorized_keys"; then
  install -d -m 700 -o "$LOGIN" -g "$LOGIN" "$home/.ssh"
  echo "$PUBLIC_KEY" >>"$home/.ssh/authorized_keys"
  chown "$LOGIN:$LOGIN" "$home/.ssh/authorized_keys"
  chmod 600 "$home/.ssh/authorized_keys"
  # A login from a laptop that was closed must not count as work for ever.
  printf 'ClientAliveInterval 30\nClientAliveCountMax 4\n' >/etc/ssh/sshd_config.d/10-cloudtrain.conf
  systemctl try-reload-or-restart ssh
fi

# A spot machine's replacement gets the agent as the one before it had it.
if [ -n "$GROUP_URL" ] && [ ! -e "$root/boot" ] &&
  bash $own/aws.sh get agent.tar.gz --max-time 600 --retry 10 --output $own/agent.tar.gz; then
  as_login mkdir -p "$root"
  as_login tar -xzf - -C "$root" <$own/agent.tar.gz
  rm $own/agent.tar.gz
fi
[ -e "$root/boot" ] && as_login bash "$root/boot" </dev/null

# Only now may a client come in. It learns the host key through the bucket, not on trust.
for _ in {1..60}; do
  bash $own/aws.sh introduce && break
  sleep 3
done
