# Runs as root at the first boot. infra/boot.py puts the variables in front.
home=$(getent passwd "$LOGIN" | cut -d: -f6)

# Before all else, so that the bill ends whatever fails below.
mkdir -p /var/lib/cloud/scripts/per-boot /var/lib/cloudtrain
printf '%s' "$WATCHDOG" >/var/lib/cloudtrain/watchdog
printf '#!/bin/bash\nsetsid bash /var/lib/cloudtrain/watchdog %q %q </dev/null &>/dev/null &\n' \
  "$IDLE_SECONDS" "$home/$IDLE_FILE" >/var/lib/cloud/scripts/per-boot/cloudtrain
chmod +x /var/lib/cloud/scripts/per-boot/cloudtrain
/var/lib/cloud/scripts/per-boot/cloudtrain

install -d -m 700 -o "$LOGIN" -g "$LOGIN" "$home/.ssh"
echo "$PUBLIC_KEY" >>"$home/.ssh/authorized_keys"
chown "$LOGIN:$LOGIN" "$home/.ssh/authorized_keys"
chmod 600 "$home/.ssh/authorized_keys"

# A login from a laptop that was closed must not count as work for ever.
printf 'ClientAliveInterval 30\nClientAliveCountMax 4\n' >/etc/ssh/sshd_config.d/10-cloudtrain.conf
systemctl try-reload-or-restart ssh

# The client learns the host key through the bucket, and so need not take it on trust.
port=$(sed -n 's/^Port //p' /etc/ssh/sshd_config | head -n 1)
echo "${port:-22} $(cat /etc/ssh/ssh_host_ed25519_key.pub)" >/var/lib/cloudtrain/introduction
curl --fail --silent --show-error --max-time 30 --retry 30 --retry-delay 3 --retry-all-errors \
  --upload-file /var/lib/cloudtrain/introduction "$INTRODUCTION_URL"
