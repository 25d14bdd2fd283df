#!/usr/bin/env bash
# Runs every fuzz target in turn, as go test takes only one at a time.
#
#   test/fuzz.sh TIME PACKAGE...
set -euo pipefail

time=$1
shift
go=${GO:-go}
packages=$("$go" list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' "$@")
failed=()

for package in $packages; do
	listing=$("$go" test -list '^Fuzz' "$package")
	for target in $listing; do
		[[ $target == Fuzz* ]] || continue
		echo "== $package $target"
		# By default Go spends up to a minute shrinking each new input, which can be the whole run.
		"$go" test -exec "'$PWD/test/netns.sh'" -run '^$' -fuzz "^$target\$" -fuzztime "$time" -fuzzminimizetime 20x "$package" ||
			failed+=("$package $target")
	done
done

if [ ${#failed[@]} -gt 0 ]; then
	printf 'FAILED %s\n' "${failed[@]}" >&2
	exit 1
fi
