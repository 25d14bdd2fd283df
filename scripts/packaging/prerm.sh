#!/bin/sh
set -eu

# In an upgrade the service runs on, and postinst hands it over.
# dpkg passes a word, and rpm the number of versions that will be left.
case $1 in
remove | 0) [ ! -d /run/systemd/system ] || systemctl stop mmgate.service 'mmgate-mmproxy@*.service' || true ;;
esac
