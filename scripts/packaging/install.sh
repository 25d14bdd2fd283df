#!/bin/sh
# Lays out the files of "make install" and of the package.
#
#   install.sh DESTDIR PREFIX BINARY
#
# BINARY may be for another CPU: bin/mmgate writes the man page and the completions.
set -eu
umask 022

root=$1$2 prefix=$2 binary=$3

die() {
	echo "install.sh: $*" >&2
	exit 1
}

# put PATH COMMAND...: saves what the command prints as PATH, below the prefix.
put() {
	path=$root/$1
	shift
	mkdir -p "${path%/*}"
	"$@" >"$path"
}

case $prefix in
*[!A-Za-z0-9/._+-]* | [!/]*) die "PREFIX goes into the units, so it must be an absolute path of letters, digits and /._+- (it is $prefix)" ;;
esac
[ -x bin/mmgate ] || die "there is no bin/mmgate, and no Go on this PATH to build it: run make first"
{ mkdir -p "$root/bin" && [ -w "$root/bin" ]; } || die "cannot write to $root/bin: use sudo, or PREFIX=\$HOME/.local"

# In one step, since a running gateway may be told to upgrade at any time.
install -m 755 "$binary" "$root/bin/.mmgate.new"
mv -f "$root/bin/.mmgate.new" "$root/bin/mmgate"

put share/man/man1/mmgate.1 bin/mmgate man
gzip -9nf "$root/share/man/man1/mmgate.1"
put share/bash-completion/completions/mmgate bin/mmgate completion bash
put share/fish/vendor_completions.d/mmgate.fish bin/mmgate completion fish
if [ "$prefix" = /usr ]; then zsh='vendor-completions'; else zsh='site-functions'; fi
put "share/zsh/$zsh/_mmgate" bin/mmgate completion zsh

for unit in scripts/systemd/*.service; do
	put "lib/systemd/system/${unit##*/}" sed "s|=/usr/bin/mmgate|=$prefix/bin/mmgate|" "$unit"
done
put lib/sysusers.d/mmgate.conf cat scripts/systemd/sysusers.conf
put lib/tmpfiles.d/mmgate.conf cat scripts/systemd/tmpfiles.conf

# The manual keeps the tree's shape, so that its links work.
put share/doc/mmgate/copyright cat LICENSE
find README.md CHANGELOG.md CONTRIBUTING.md SECURITY.md LICENSE docs scripts/go_verifier.py scripts/grafana scripts/packaging/compose.yaml -type f | while read -r file; do
	put "share/doc/mmgate/$file" cat "$file"
done
