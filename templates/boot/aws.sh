#!/bin/bash
# Usage: aws.sh get KEY [CURL-OPTION...] | introduce | limits | stop
# The few calls that a machine makes without the agent. A bare image has curl, but no AWS tools.
. "${0%/*}/settings"

metadata() {
  local ask=(curl --fail --silent --noproxy '*' --max-time 5 --retry 3) token
  token=$("${ask[@]}" -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' "$METADATA/latest/api/token") &&
    "${ask[@]}" -H "X-aws-ec2-metadata-token: $token" "$METADATA/latest/meta-data/$1"
}

# Usage: signed SERVICE CURL-OPTION...
signed() {
  local keys
  keys=$(metadata "iam/security-credentials/$NAME") || return
  field() { [[ $keys =~ \"$1\"\ *:\ *\"([^\"]*)\" ]] && printf %s "${BASH_REMATCH[1]}"; }
  # On stdin, the keys stay out of the process list.
  printf 'user = "%s:%s"\nheader = "x-amz-security-token: %s"\n' \
    "$(field AccessKeyId)" "$(field SecretAccessKey)" "$(field Token)" |
    curl --config - --fail --silent --connect-timeout 5 --max-time 20 --retry 2 \
      --aws-sigv4 "aws:amz:$REGION:$1" "${@:2}"
}

# Usage: s3 KEY BODY CURL-OPTION...
s3() {
  local hash
  hash=$(printf %s "$2" | sha256sum)
  signed s3 -H "x-amz-content-sha256: ${hash%% *}" "${@:3}" "$BUCKET_URL/$1"
}
put() { s3 "$1" "$2" -X PUT -H 'Content-Type: text/plain' --data-binary "$2"; }

case $1 in
  get) s3 "$2" '' "${@:3}" ;;
  introduce)
    port=$(sed -n 's/^Port //p' /etc/ssh/sshd_config | head -n 1)
    instance=$(metadata instance-id) &&
      put "hosts/$instance" "${port:-22} $(cat /etc/ssh/ssh_host_ed25519_key.pub)"
    ;;
  limits)
    # What was last heard holds while the bucket doesn't answer.
    line=$(s3 backstop '') && echo "$line" >"${0%/*}/backstop"
    cat "${0%/*}/backstop"
    ;;
  stop)
    [ -z "$CLOUDTRAIN_STINT" ] || put "stops/$(cat /proc/sys/kernel/random/boot_id)" "$CLOUDTRAIN_STINT"
    # A group would replace a machine that only shuts down.
    if [ -n "$GROUP_URL" ]; then
      signed autoscaling "$GROUP_URL/" -H 'Content-Type: application/x-www-form-urlencoded' --data \
        "Action=TerminateInstanceInAutoScalingGroup&Version=2011-01-01&ShouldDecrementDesiredCapacity=true&InstanceId=$(metadata instance-id)" &&
        exit
    fi
    shutdown -h now
    ;;
esac
