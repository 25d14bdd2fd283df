#!/bin/sh
# Writes one file of a release, dist/mmgate_VERSION_ARCH.FORMAT. packaging.mk runs
# it, and sets the variables.
#
#   package.sh deb|rpm|tar.gz|image.tar ARCH BINARY
set -eu
umask 022
export LC_ALL=C TZ=UTC

format=$1 binary=$3
export ARCH="$2"
output=$PWD/dist/mmgate_${VERSION}_$ARCH.$format

# Older versions go, so that dist/mmgate_*_amd64.deb names one file.
mkdir -p dist
rm -f dist/mmgate_*_"$ARCH.$format" dist/SHA256SUMS
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# Takes from the staged files what would tell one build from another.
normalize() {
	chmod -R g-s "$stage"
	find "$stage" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
}

case $format in
deb | rpm)
	scripts/packaging/install.sh "$stage" /usr "$binary"
	# Only Debian's zsh reads vendor-completions.
	[ "$format" = deb ] || mv "$stage/usr/share/zsh/vendor-completions" "$stage/usr/share/zsh/site-functions"
	(cd scripts/packaging && cp nfpm.yaml postinst.sh prerm.sh postrm.sh "$stage")
	normalize
	(cd "$stage" && "$NFPM" package --packager "$format" --target "$output")
	;;
tar.gz)
	scripts/packaging/install.sh "$stage" /usr/local "$binary"
	mv "$stage/usr/local" "$stage/mmgate"
	normalize
	# It lists no folder, so that unpacking it over /usr/local changes none that is there.
	(cd "$stage" && find mmgate -type f | sort | tar --create --format=gnu --owner=0 --group=0 --numeric-owner --files-from=- --file=files.tar)
	gzip --no-name <"$stage/files.tar" >"$output"
	;;
image.tar)
	"$WRITE_IMAGE" "$ARCH" "$VERSION" "$binary" LICENSE "$output"
	;;
*)
	echo "package.sh: there is no format $format" >&2
	exit 2
	;;
esac
