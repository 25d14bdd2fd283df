# docs/development.md explains these targets.

GO        ?= go
VERSION   ?= $(shell scripts/packaging/version.sh)
LDFLAGS    = -s -w
GOBUILD    = CGO_ENABLED=0 $(GO) build -buildvcs=false -ldflags "$(LDFLAGS) -X main.version=$(VERSION)"
GOINSTALL  = CGO_ENABLED=0 GOBIN="$(TOOLS)/bin" $(GO) install -ldflags "-s -w"
GOTEST     = CGO_ENABLED=0 $(GO) test -vet=off -exec "'$(CURDIR)/test/netns.sh'" -count=1

PORT     ?= 8443
RUN       = .run
MMGATE    = bin/mmgate
PACKAGES ?= ./...
BENCH    ?= .
SOAK     ?= 10m
FUZZTIME ?= 30s
PYLINT   ?= ruff check

TOOLS         := $(CURDIR)/.tools
GOLANGCI_LINT := .tools/bin/golangci-lint-v2.15.0
GOTESTSUM     := .tools/bin/gotestsum-v1.13.0
GOVULNCHECK   := .tools/bin/govulncheck-v1.10.0
EARLIER       := .tools/bin/mmgate-feeb4f0
JS_TOOLS      := eslint@9.39.1 @eslint/js@9.39.1 typescript@5.9.3
JS_MODULES    := .tools/js/node_modules
TDLIB         := @prebuilt-tdlib/linux-$(if $(filter aarch64,$(shell uname -m)),arm64,x64)-glibc
TDLIB_VERSION := 0.1008067.0

# With the same flags everywhere, each package is compiled once for the release,
# the linter and the benchmark, and once more for the race detector.
export GOFLAGS := $(GOFLAGS) -trimpath
export PATH := $(TOOLS)/bin:$(PATH)

# $(call sources,PATTERN) lists our own files, with or without git.
sources = $(shell find . -name '.?*' -prune -o -name testdata -prune -o -name dist -prune -o -name '$(1)' -print)
# $(call need,TOOL,FIX) stops with a clear message.
need = @command -v $(1) >/dev/null || { echo "$(1) is missing: $(2)" >&2; exit 1; }

.PHONY: build bin/mmgate run test lint govulncheck tools lint-tools bench bench-commands bench-docs microbench soak fuzz generate clean

build: bin/mmgate

# Go knows best whether this is up to date.
bin/mmgate:
	$(GOBUILD) -o $@ ./cmd/mmgate

run: build
	@test -e "$(RUN)/mmgate.toml" || "$(MMGATE)" init -c "$(RUN)/mmgate.toml" --listen :$(PORT) --state-dir state --stun= >/dev/null
	@exec "$(MMGATE)" run -c "$(RUN)/mmgate.toml" --local-links

test: build $(GOTESTSUM) $(EARLIER) $(if $(shell command -v npm),.tools/tdlib/libtdjson.so)
	GO=$(GO) GOTESTSUM=$(GOTESTSUM) test/run.sh $(PACKAGES)

lint: lint-tools .tools/js/installed
	$(call need,shellcheck,apt-get install shellcheck)
	$(call need,mypy,apt-get install mypy)
	$(call need,$(firstword $(PYLINT)),pipx install ruff)
	shellcheck .ci/run test/install/testdata/systemctl $(call sources,*.sh)
	$(PYLINT) $(call sources,*.py)
	mypy --strict $(call sources,*.py)
	NODE_PATH=$(JS_MODULES) $(JS_MODULES)/.bin/eslint --config .eslint.cjs --max-warnings 0 $(call sources,*.js)
	$(JS_MODULES)/.bin/tsc --allowJs --checkJs --noEmit --strict --skipLibCheck --target es2022 --moduleDetection force $(call sources,*.js)
	CGO_ENABLED=0 $(GOLANGCI_LINT) run ./...
	cd scripts/packaging/_image && CGO_ENABLED=0 "$(CURDIR)/$(GOLANGCI_LINT)" run .

# It asks the Go project's database, so it needs the network.
govulncheck: $(GOVULNCHECK)
	CGO_ENABLED=0 $(GOVULNCHECK) ./cmd/mmgate

tools: $(GOTESTSUM) $(EARLIER) .tools/tdlib/libtdjson.so

lint-tools: $(GOLANGCI_LINT)

# WORKLOADS, AGAINST, ROUNDS, WINDOW, WRAP and the peers' paths reach it through
# the environment. Without a package argument, go test shows output as it comes.
bench: build
	cd test/bench && MMGATE_BINARY="$(CURDIR)/bin/mmgate" $(GOTEST) -timeout 0 -run '^$$' -bench Compare -benchtime 1x

# Times the commands and routes, on small and large gateways.
bench-commands: build
	cd test/bench && MMGATE_BINARY="$(CURDIR)/bin/mmgate" $(GOTEST) -timeout 0 -run '^$$' -bench Commands -benchtime 1x

# Puts the tables of the last runs between their marks in the manual.
bench-docs:
	cp dist/bench/results.svg docs/performance.svg
	for table in results.md commands.md; do \
		test -s dist/bench/$$table || continue; \
		sed -i -e "/^<!-- $$table -->/,/^<!-- end -->/{/^<!--/!d}" -e "/^<!-- $$table -->/r dist/bench/$$table" docs/performance.md; \
	done

microbench:
	$(GOTEST) -p 1 -timeout 0 -run '^$$' -bench '$(BENCH)' -benchmem $$($(GO) list -f '{{if ne .ImportPath "mmgate/test/bench"}}{{.ImportPath}}{{end}}' $(PACKAGES))

soak: build
	MMGATE_BINARY="$(CURDIR)/bin/mmgate" MMGATE_RELEASE="$(CURDIR)/bin/mmgate" MMGATE_SOAK=$(SOAK) $(GOTEST) -timeout 0 -v ./test/soak

fuzz:
	GO=$(GO) test/fuzz.sh $(FUZZTIME) $(PACKAGES)

generate:
	$(GO) generate ./...

clean:
	rm -rf bin dist .tools/test

# The version is in each tool's file name, so changing it above installs anew.
.tools/bin/golangci-lint-%:
	$(GOINSTALL) github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$*
	mv .tools/bin/golangci-lint $@

.tools/bin/gotestsum-%:
	$(GOINSTALL) gotest.tools/gotestsum@$*
	mv .tools/bin/gotestsum $@

.tools/bin/govulncheck-%:
	$(GOINSTALL) golang.org/x/vuln/cmd/govulncheck@$*
	mv .tools/bin/govulncheck $@

# The last release, for the tests of upgrades and mixed fleets. Without the history they are skipped.
.tools/bin/mmgate-%:
	@if git cat-file -e '$*^{commit}' 2>/dev/null; then set -ex; \
		rm -rf .tools/earlier; mkdir -p .tools/earlier .tools/bin; git archive $* | tar -x -C .tools/earlier; \
		CGO_ENABLED=0 $(GO) build -C .tools/earlier -buildvcs=false -ldflags "$(LDFLAGS) -X main.version=$*" -o "$(CURDIR)/$@" ./cmd/mmgate; \
		rm -rf .tools/earlier; ln -sf $(@F) .tools/bin/mmgate-earlier; \
	fi

# These versions run on Debian 12's Node.js.
.tools/js/installed: Makefile
	$(call need,npm,apt-get install npm)
	npm install --prefix .tools/js --ignore-scripts --no-save --no-audit --no-fund $(JS_TOOLS)
	touch $@

.tools/tdlib/libtdjson.so:
	$(call need,npm,apt-get install npm)
	npm install --prefix .tools/tdlib --ignore-scripts --no-save --no-audit --no-fund $(TDLIB)@$(TDLIB_VERSION)
	ln -sf node_modules/$(TDLIB)/libtdjson.so $@

# The targets that install and package.
include $(wildcard scripts/packaging/*.mk)
