# docs/install.md explains these targets.

PREFIX     ?= /usr/local
ARCHES     ?= amd64 arm64
MAINTAINER ?= mmgate <root@localhost>

# Every date in a release is the commit's, so that a commit always gives the same bytes.
SOURCE_DATE_EPOCH ?= $(shell test -e .git && git log -1 --no-show-signature --format=%ct 2>/dev/null || echo 1)

NFPM        := .tools/bin/nfpm-v2.48.0
WRITE_IMAGE := .tools/write-image
HOST_ARCH   := $(shell $(GO) env GOHOSTARCH 2>/dev/null)

# $(call package,FORMAT) writes dist/mmgate_VERSION_ARCH.FORMAT for the rule's architecture.
package = VERSION="$(VERSION:v%=%)" MAINTAINER="$(MAINTAINER)" SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) \
	NFPM="$(CURDIR)/$(NFPM)" WRITE_IMAGE=$(WRITE_IMAGE) scripts/packaging/package.sh $(1) $* $<

.PHONY: install release deb rpm tarball image $(WRITE_IMAGE)
.PRECIOUS: bin/linux-%/mmgate

# sudo often has no Go on its PATH, and then installs what "make" has built.
install: $(if $(shell command -v $(GO)),build)
	scripts/packaging/install.sh "$(DESTDIR)" "$(PREFIX)" bin/mmgate

release: deb rpm tarball image
	cd dist && LC_ALL=C sh -c 'sha256sum mmgate_"$(VERSION:v%=%)"_*' >SHA256SUMS

deb: $(ARCHES:%=deb-%)
rpm: $(ARCHES:%=rpm-%)
tarball: $(ARCHES:%=tarball-%)
image: $(ARCHES:%=image-%)

deb-%: bin/linux-%/mmgate $(NFPM)
	$(call package,deb)

rpm-%: bin/linux-%/mmgate $(NFPM)
	$(call package,rpm)

tarball-%: bin/linux-%/mmgate
	$(call package,tar.gz)

image-%: bin/linux-%/mmgate $(WRITE_IMAGE)
	$(call package,image.tar)

# For this host's architecture the copy is up to date, and Go links nothing.
bin/linux-%/mmgate: build
	$(if $(filter $*,$(HOST_ARCH)),install -D bin/mmgate $@)
	GOOS=linux GOARCH=$* $(GOBUILD) -o $@ ./cmd/mmgate

# It is a module of its own, to keep its libraries out of the product's go.mod.
$(WRITE_IMAGE):
	CGO_ENABLED=0 $(GO) build -C scripts/packaging/_image -buildvcs=false -ldflags "-s -w" -o "$(CURDIR)/$@" .

# test/install builds a release, and has no network to fetch these with.
test tools: $(NFPM) $(WRITE_IMAGE)

.tools/bin/nfpm-%:
	$(GOINSTALL) github.com/goreleaser/nfpm/v2/cmd/nfpm@$*
	mv .tools/bin/nfpm $@
