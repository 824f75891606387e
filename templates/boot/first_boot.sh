# Runs as root at the first boot. infra/boot.py puts the variables in front.
own=/var/lib/cloudtrain
each_boot=/var/lib/cloud/scripts/per-boot/cloudtrain
mkdir -p $own ${each_boot%/*}
printf %s "${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}" >$own/metadata
printf %s "$SETTINGS" >$own/settings.json
printf %s "$BACKSTOP" >$own/backstop
printf %s "$AWS" >$own/aws.py
printf %s "$WATCHDOG" >$own/watchdog.sh
printf %s "$EACH_BOOT" >$each_boot
chmod +x $each_boot
exec $each_boot
