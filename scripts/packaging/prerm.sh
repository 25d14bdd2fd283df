#!/bin/sh
set -eu

# In an upgrade the service runs on, and postinst hands it over.
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	systemctl stop mmgate.service 'mmgate-mmproxy@*.service' || true
fi
