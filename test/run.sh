#!/usr/bin/env bash
# The body of "make test", which builds bin/mmgate and gotestsum first.
#
#   test/run.sh PACKAGE...
set -euo pipefail

out=$PWD/.tools/test
mkdir -p "$out"
rm -f "$out"/*.json

# suite NAME PACKAGES FLAG...: runs one set of tests.
suite() {
	local name=$1 packages=$2
	shift 2
	[ -n "$packages" ] || return 0
	echo "== $name tests"
	"$GOTESTSUM" --format pkgname --format-hide-empty-pkg --jsonfile "$out/$name.json" \
		--packages "$packages" -- -vet=off -count=1 -p 2 -parallel 4 -timeout 20m "$@"
}

# matching PATTERN: the chosen packages whose import path fits.
matching() {
	awk -v pattern="$1" '$0 ~ pattern' <<<"$chosen"
}

chosen=$("$GO" list "$@")
in_namespace=(-exec "'$PWD/test/netns.sh'")
export CGO_ENABLED=1 MMGATE_BINARY=$out/mmgate-race MMGATE_RELEASE=$PWD/bin/mmgate
"$GO" build -race -buildvcs=false -o "$MMGATE_BINARY" ./cmd/mmgate

suite race "$chosen" "${in_namespace[@]}" -race

# The race detector allocates, so claims about memory are checked without it.
# Without cgo, these tests reuse the packages that were compiled for the release.
export CGO_ENABLED=0
suite memory "$(matching '^mmgate/(gateway|balancer|transparent)')" "${in_namespace[@]}" -run 'Alloc|Memory'

if [ "$("$GO" env GOARCH)" != arm64 ]; then
	if command -v qemu-aarch64 >/dev/null; then
		GOARCH=arm64 suite arm64 "$(matching '/internal/(resolver|ctr)')" -exec qemu-aarch64 -short
	else
		echo "the arm64 tests need qemu-aarch64: apt-get install qemu-user" >&2
		[ -z "${CI:-}" ]
	fi
fi

if [ -n "${CI:-}" ] && grep '"Action":"skip","Package":"mmgate/test/[^"]*","Test"' "$out/race.json"; then
	echo "in CI, no end-to-end test may be skipped" >&2
	exit 1
fi
