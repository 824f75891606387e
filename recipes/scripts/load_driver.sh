#!/bin/bash
# As root. Fails if the driver can't work without a reboot, as while nouveau holds the card.
exec </dev/null &>/dev/null
PATH=$PATH:/usr/sbin:/sbin
modprobe nvidia || modprobe nvidia-current || modprobe nvidia-tesla-470
systemctl start nvidia-fabricmanager
timeout 120 nvidia-smi
