# docs/install.md explains these targets.

PREFIX     ?= /usr/local
ARCHES     ?= amd64 arm64
MAINTAINER ?= mmgate <root@localhost>

NFPM := .tools/bin/nfpm-v2.48.0

.PHONY: install deb

# sudo often has no Go on its PATH, and then installs what "make" has built.
install: $(if $(shell command -v $(GO)),build)
	scripts/packaging/install.sh "$(DESTDIR)" "$(PREFIX)" bin/mmgate

deb: $(ARCHES:%=deb-%)

# Older packages go, so that dist/mmgate_*_amd64.deb names one file.
deb-%: build $(NFPM)
	rm -rf dist/$* dist/mmgate_*_$*.deb
	GOOS=linux GOARCH=$* $(GOBUILD) -o dist/$*/mmgate ./cmd/mmgate
	scripts/packaging/install.sh dist/$* /usr dist/$*/mmgate
	cp scripts/packaging/nfpm.yaml scripts/packaging/postinst.sh scripts/packaging/prerm.sh scripts/packaging/postrm.sh dist/$*
	cd dist/$* && ARCH=$* VERSION="$(VERSION:v%=%)" MAINTAINER="$(MAINTAINER)" \
		../../$(NFPM) package --packager deb --target "../mmgate_$(VERSION:v%=%)_$*.deb"
	rm -rf dist/$*

# test/install builds the packages, and has no network to fetch nfpm with.
test tools: $(NFPM)

.tools/bin/nfpm-%:
	$(GOINSTALL) github.com/goreleaser/nfpm/v2/cmd/nfpm@$*
	mv .tools/bin/nfpm $@
