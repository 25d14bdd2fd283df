#!/bin/sh
# Prints the version of the checkout in the current folder, in a form that dpkg
# sorts from old to new:
#
#   no git                      0.0.0+unknown
#   no tag                      0.0.0+git20260131.120000.1a2b3c4
#   at the tag v1.2.0-rc1       1.2.0~rc1
#   at the tag v1.2.0           1.2.0
#   after it                    1.2.0+git20260131.120000.1a2b3c4
#
# Changes that are not committed add "+dirty". A commit's time orders versions,
# since a shallow clone cannot count commits.
set -eu

if [ ! -e .git ] || ! commit=$(TZ=UTC git log -1 --no-show-signature --date=format-local:%Y%m%d.%H%M%S --format=%cd.%h 2>/dev/null); then
	echo 0.0.0+unknown
	exit
fi

tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null || echo v0.0.0)
version=$(echo "${tag#v}" | tr - '~')
git describe --tags --exact-match --match 'v[0-9]*' >/dev/null 2>&1 || version=$version+git$commit
git diff --quiet HEAD -- || version=$version+dirty
echo "$version"
