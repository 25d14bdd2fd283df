#!/usr/bin/env bash
# Installs the Debian packages that the whole of "make test" needs, and any that
# are named. Run it as root.
#
#   scripts/install-test-tools.sh [PACKAGE...]
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive

packages=(
	make gcc libc6-dev git util-linux iproute2 nftables libcap2-bin qemu-user vde-switch vde-wirefilter
	go-mmproxy nginx-light libnginx-mod-stream haproxy redis-server chromium
	python3 python3-telethon python3-cryptography
	systemd groff-base tmux rpm "$@"
)
command -v npm >/dev/null || packages+=(npm)

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

command -v apt-get >/dev/null || die "this is for Debian; elsewhere, install what matches: ${packages[*]}"
missing=()
for package in "${packages[@]}"; do
	[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0
[ "$(id -u)" -eq 0 ] || die "run this with sudo, to install: ${missing[*]}"

# The tests start their own nginx, haproxy and Redis; the packages must not.
policy=/usr/sbin/policy-rc.d
if [ -e $policy ]; then
	mv $policy $policy.before-mmgate
	trap 'mv $policy.before-mmgate $policy' EXIT
else
	trap 'rm $policy' EXIT
fi
printf '#!/bin/sh\nexit 101\n' >$policy
chmod +x $policy

apt=("$(dirname "$0")/retry.sh" apt-get -qq -o Acquire::Retries=3 -o DPkg::Lock::Timeout=120 -o Dpkg::Use-Pty=0)
"${apt[@]}" update
"${apt[@]}" install -y --no-install-recommends "${missing[@]}"
echo "Debian starts nginx, haproxy and redis-server at boot. The tests do not need that: systemctl disable stops it."
