#!/bin/bash
# Usage, as root: install_driver.sh ubuntu|debian OLDEST NEWEST PACKAGE...
# The first package's version must lie in that range of driver branches.
set -e
exec </dev/null
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l LC_ALL=C PATH=$PATH:/usr/sbin:/sbin
distribution=$1 oldest=$2 newest=$3
shift 3

# Background upgrades hold apt's locks after a boot, and `update` does not wait for them.
apt() {
  local said told=
  until said=$(apt-get -qq -y "$@" 2>&1); do
    if [[ $said != *"Could not get lock"* ]] || ((SECONDS > 1800)); then
      echo "$said" | tail -n 15
      return 1
    fi
    [ -n "$told" ] || echo "Another program is installing packages; waiting for it."
    told=yes
    sleep 2
  done
}

if type cloud-init &>/dev/null; then timeout 600 cloud-init status --wait &>/dev/null || true; fi
apt update
if [ "$distribution" = debian ] && [ -z "$(apt-cache madison "$1")" ]; then
  # The driver is in non-free, on the mirror that the host already uses.
  read -r mirror release < <(apt-get indextargets --format '$(REPO_URI) $(RELEASE)' 'Label: Debian')
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release" \
    "contrib non-free non-free-firmware" >/etc/apt/sources.list.d/cloudtrain-nvidia.list
  apt update
fi

# Ubuntu turns a retired branch's package into a stand-in for a newer one, which drops old GPUs.
found=
while IFS='| ' read -r _ version _; do
  branch=${version%%.*}
  if [ -z "$found" ] && ((branch >= oldest && branch <= newest)); then found=$branch; fi
done < <(apt-cache madison "$1")
if [ -z "$found" ]; then
  echo "This release of $distribution has no $1 of a branch from $oldest to $newest."
  exit 1
fi
printf 'Package: *nvidia*-%s*\nPin: version %s.*\nPin-Priority: 990\n' "$found" "$found" \
  >/etc/apt/preferences.d/cloudtrain-nvidia

echo "Installing $*; building the kernel module takes some minutes."
apt install --no-install-recommends "linux-headers-$(uname -r)" "$@"
