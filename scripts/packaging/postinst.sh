#!/bin/sh
set -eu

config=/etc/mmgate/mmgate.toml

# dpkg passes a word, and rpm the number of versions that are now installed.
case $1 in
configure | [1-9]*) ;;
*) exit 0 ;;
esac

systemd-sysusers mmgate.conf
systemd-tmpfiles --create mmgate.conf

if [ ! -e $config ]; then
	echo "To start mmgate: sudo mmgate init --start"
fi

[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || true

# A restart would drop every client. If the new binary cannot take over, the old
# one still serves, which is no reason to leave a broken package.
if systemctl is-active --quiet mmgate.service && ! /usr/bin/mmgate upgrade -c $config; then
	echo "mmgate: the old release still serves. Fix the fault above, then run: mmgate upgrade" >&2
fi

if systemctl is-active --quiet 'mmgate-mmproxy@*.service'; then
	systemctl reload 'mmgate-mmproxy@*.service' || true
	echo "mmgate: the mmgate-mmproxy@ units were told to upgrade. Restart any whose journal does not say \"upgraded\"."
fi
