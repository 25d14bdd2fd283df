#!/bin/sh
# Runs a command that needs the network, up to four times.
for pause in 5 15 45; do
	"$@" && exit
	echo "trying again in $pause s: $*" >&2
	sleep "$pause"
done
exec "$@"
