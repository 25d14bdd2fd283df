#!/bin/sh
set -eu

if [ "$1" = purge ]; then
	rm -f /etc/systemd/system/*.wants/mmgate.service /etc/systemd/system/*.wants/mmgate-mmproxy@*.service
	# Users' secrets and usage cannot be made again, so deleting them is left to the operator.
	for folder in /etc/mmgate /var/lib/mmgate /var/log/mmgate; do
		[ ! -d $folder ] || rmdir $folder 2>/dev/null || echo "mmgate: $folder is not empty, and is kept"
	done
fi

if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
