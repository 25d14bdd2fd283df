#!/bin/sh
set -eu

# dpkg passes a word, and rpm the number of versions that are left.
if [ "$1" = purge ] || [ "$1" = 0 ]; then
	rm -f /etc/systemd/system/*.wants/mmgate.service /etc/systemd/system/*.wants/mmgate-mmproxy@*.service
	# Users' secrets and usage cannot be made again, so deleting them is left to the operator.
	for folder in /etc/mmgate /var/lib/mmgate /var/log/mmgate; do
		[ ! -d $folder ] || rmdir $folder 2>/dev/null || echo "mmgate: $folder is not empty, and is kept"
	done
fi

case $1 in
remove | 0) [ ! -d /run/systemd/system ] || systemctl daemon-reload || true ;;
esac
