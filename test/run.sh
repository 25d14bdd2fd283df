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

left_out=()
chosen=$("$GO" list "$@")

in_namespace=(-exec "'$PWD/test/netns.sh'")
if ! refusal=$(test/netns.sh true 2>&1); then
	in_namespace=()
	left_out+=("every test that needs a network namespace: ${refusal##*netns.sh: }")
fi

export MMGATE_BINARY=$PWD/bin/mmgate MMGATE_RELEASE=$PWD/bin/mmgate
# shellcheck disable=SC2046 # CC may be a command with arguments
if $("$GO" env CC) -E - <<<'#include <stdlib.h>' >/dev/null 2>&1; then
	export CGO_ENABLED=1 MMGATE_BINARY=$out/mmgate-race
	"$GO" build -race -buildvcs=false -o "$MMGATE_BINARY" ./cmd/mmgate
	suite race "$chosen" "${in_namespace[@]}" -race

	# The race detector allocates, so claims about memory are checked without it.
	# Without cgo, these tests reuse the packages that were compiled for the release.
	export CGO_ENABLED=0
	suite memory "$(matching '^mmgate/(gateway|balancer|transparent)')" "${in_namespace[@]}" -run 'Alloc|Memory'
else
	left_out+=("the race detector: it needs gcc and libc6-dev")
	export CGO_ENABLED=0
	suite all "$chosen" "${in_namespace[@]}"
fi

if [ "$("$GO" env GOARCH)" != arm64 ]; then
	if command -v qemu-aarch64 >/dev/null; then
		GOARCH=arm64 suite arm64 "$(matching '/internal/(resolver|ctr)')" -exec qemu-aarch64 -short
	else
		left_out+=("the arm64 kernels: qemu-aarch64 is missing")
	fi
fi

# The other passes repeat tests of the first.
first=$out/race.json
[ -e "$first" ] || first=$out/all.json
skipped=$(awk -f test/skipped.awk "$first" | sort -rn)
[ -z "$skipped" ] || mapfile -t -O ${#left_out[@]} left_out <<<"$skipped"
[ ${#left_out[@]} -gt 0 ] || exit 0

echo "== Passed, but left out:"
printf '  %s\n' "${left_out[@]}"
echo "To install every tool, on Debian: sudo scripts/install-test-tools.sh"
if [ -n "${CI:-}" ]; then
	echo "in CI, nothing may be left out" >&2
	exit 1
fi
