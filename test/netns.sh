#!/bin/sh
# Runs a command in a fresh network and mount namespace: loopback is up, there
# is no uplink, and the machine's routes, rules and nftables are out of reach.
#
#   go test -exec "$PWD/test/netns.sh" ./test/e2e
#   test/netns.sh bash
set -eu

PATH=$PATH:/usr/sbin:/sbin
export PATH

die() {
	echo "netns.sh: $*" >&2
	exit 1
}

[ $# -gt 0 ] || die "usage: netns.sh COMMAND [ARGUMENT...]"
command -v unshare >/dev/null || die "unshare is missing: apt-get install util-linux"
command -v ip >/dev/null || die "ip is missing: apt-get install iproute2"

flags=-nm
[ "$(id -u)" -eq 0 ] || flags=-Urnm
unshare "$flags" true ||
	die "unshare $flags failed: run as root, or allow unprivileged user namespaces (see docs/development.md)"

# In a PID namespace of its own, whatever the command started dies with it.
# Some containers refuse that, and the tests work without.
pids="--pid --fork --kill-child --mount-proc"
# shellcheck disable=SC2086 # $pids is a list of words
unshare "$flags" $pids true 2>/dev/null || pids=

# Tests that change routing look for this before they touch anything.
export MMGATE_NETNS=1

# A private /run gives "ip netns add" a place to write, and hides the sockets
# of the machine's own services. Names are looked up on loopback, so that no
# query is addressed to the machine's resolver. The shell stays, to reap orphans.
# shellcheck disable=SC2086
exec unshare "$flags" $pids sh -euc '
	ip link set lo up
	mount -n -t tmpfs -o mode=755 tmpfs /run
	echo "nameserver 127.0.0.1" >/run/resolv.conf
	[ ! -e /etc/resolv.conf ] || mount -n --bind /run/resolv.conf /etc/resolv.conf
	"$@"
	exit' netns.sh "$@"
