# Each target installs what it needs, so all of them work from a fresh clone.

CARGO ?= cargo
BUILT := target/release
PYTHON := target/python
DRIVERS := $(CURDIR)/target/drivers
TOOLS := target/tools
STAGE := target/stage
PREFIX ?= /usr/local
CONDA := micromamba create --yes --quiet --channel conda-forge --prefix
DENY_VERSION := 0.19
FUZZ := --manifest-path tests/fuzz/Cargo.toml
SUITE := $(CARGO) test --release --locked --workspace --test suite --

.PHONY: build demo stage install uninstall packages images test test-lock-order lint lint-protocol lint-chart
.PHONY: test-containers test-cluster test-intel-image test-packages test-images soak conformance bench

build:
	$(CARGO) build --release --locked

demo:
	@scripts/install-missing.sh driver
	@$(MAKE) --no-print-directory build
	@$(BUILT)/demo target/demo.png $(OPTIONS)

include scripts/platforms.mk

stage:
	$(CARGO) $(BUILD_PROGRAMS)
	$(CARGO) build-library
	scripts/stage.sh target/dist $(STAGE)

# `make install` builds as the caller, and uses sudo only to copy the files, if the caller may not write there.
AS_OWNER = $(shell mkdir -p "$(DESTDIR)$(PREFIX)" 2>/dev/null; test -w "$(DESTDIR)$(PREFIX)" || echo sudo)

install: stage
	$(AS_OWNER) mkdir -p "$(DESTDIR)$(PREFIX)"
	$(AS_OWNER) cp -R --remove-destination $(STAGE)/server/* $(STAGE)/client/* "$(DESTDIR)$(PREFIX)"

uninstall:
	cd "$(DESTDIR)$(PREFIX)" && $(AS_OWNER) rm -rf bin/telecl bin/telecld lib/telecl share/man/man1/telecl*.1.gz \
	  share/doc/telecl-client share/doc/telecl-server \
	  share/bash-completion/completions/telecl* share/zsh/vendor-completions/_telecl* share/fish/vendor_completions.d/telecl*

packages: $(if $(CAN_CROSS),$(PLATFORMS:%=stage-%),stage) $(PYTHON)/installed
	@scripts/install-missing.sh packaging
	PYTHON=$(PYTHON)/bin/python scripts/package.sh target/packages $(if $(CAN_CROSS),$(PLATFORMS:%=$(STAGES)/%),$(STAGE))
	@$(if $(CAN_CROSS),,echo "These are for this machine's glibc and processor only. The others need micromamba, on x86-64." >&2)

# Two images need a later base. Debian 12 has no ROCm. Its driver for Intel's GPUs finds no GPU on Linux 6.8,
# and Debian 13 does not have that driver.
DRIVER ?= cpu
BASE_amd := debian:trixie-slim
BASE_intel := debian:forky-slim
BASE ?= $(BASE_$(DRIVER))
ENGINE ?= $(if $(shell command -v podman),podman,docker)
VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
IMAGE = $(ENGINE) build --file deploy/container/Dockerfile $(OPTIONS)

images:
	$(IMAGE) --target server --tag telecl-server:$(VERSION)-$(DRIVER) --build-arg DRIVER=$(DRIVER) \
	  $(if $(BASE),--build-arg BASE=$(BASE)) .
	$(IMAGE) --target client --tag telecl-client:$(VERSION) .
	$(IMAGE) --target client-with-loader --tag telecl-client:$(VERSION)-loader .
	$(IMAGE) --target runnable-client --tag telecl-client:$(VERSION)-debian .
	$(IMAGE) --target demo --tag telecl-demo:$(VERSION) .

test: $(PYTHON)/installed $(TOOLS)/prometheus
	@scripts/install-missing.sh driver headers programs
	$(CARGO) test --release --locked --workspace --no-fail-fast

# Only the library gets debug assertions, so the dependencies need no second build. Without CARGO, the suite does not
# build the library again.
CHECKED := --release --locked --workspace --config profile.release.package.telecl-client.debug-assertions=true

test-lock-order:
	@scripts/install-missing.sh driver headers
	$(CARGO) build $(CHECKED)
	$(CARGO) test $(CHECKED) --lib lock::
	for tests in scenario:: faults:: guest:: lifecycle:: resumption:: quotas:: moves::all_that failover::all_that parking::an_idle; do \
	  $(CARGO) test $(CHECKED) --config "target.'cfg(all())'.runner = 'env -u CARGO'" --test suite $$tests || exit; \
	done

lint: $(PYTHON)/installed $(TOOLS)/deny/bin/cargo-deny
	@scripts/install-missing.sh headers linters
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) fmt $(FUZZ) --check
	$(CARGO) clippy --locked $(FUZZ) --target-dir target -- -D warnings
	$(CARGO) clippy --locked --workspace --all-features -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc --locked --workspace --all-features --no-deps --document-private-items
	$(TOOLS)/deny/bin/cargo-deny --locked check --deny warnings bans licenses sources
	$(CC) -fsyntax-only -Wall -Wextra -Werror loader/*.c tests/*/*.c
	cppcheck --quiet --error-exitcode=1 --enable=warning,portability loader tests
	shellcheck --external-sources .ci/run loader/*.sh scripts/*.sh tests/*/*.sh deploy/debian/*/p*
	$(PYTHON)/bin/ruff check --no-cache tests/programs scripts client-icd
	$(PYTHON)/bin/mypy --strict --allow-untyped-calls --ignore-missing-imports --cache-dir target/mypy tests/programs scripts client-icd

# Checks that a client of each release can still use this schema. This target and the next need micromamba.
lint-protocol: $(TOOLS)/buf
	for release in tests/fixtures/v*/schema.binpb; do $</bin/buf breaking proto/schema --against $$release || exit; done

lint-chart: build $(TOOLS)/helm
	tests/deploy/chart.sh

# The tests of deployments need root. The first two also need micromamba.
test-containers: test-images $(TOOLS)/compose
	tests/deploy/containers.sh

test-cluster: test-images $(TOOLS)/helm $(TOOLS)/cluster
	@scripts/install-missing.sh cluster
	tests/deploy/cluster.sh

test-intel-image: stage
	@scripts/install-missing.sh containers
	tests/deploy/intel-image.sh

test-packages: build packages stage
	@scripts/install-missing.sh headers containers
	tests/deploy/packages.sh
	tests/deploy/wheel.sh

test-images: stage
	@scripts/install-missing.sh containers
	tests/deploy/images.sh

# Runs a thousand dropped connections, ten minutes of 64 clients, and two and a half hours of random programs.
soak:
	@scripts/install-missing.sh driver headers
	TELECL_SOAK=1 $(SUITE) --nocapture under_load

conformance: build
	@test -n "$(SUITES)" || { echo "Say where the built Khronos suites are: make conformance SUITES=FOLDER" >&2; exit 2; }
	@scripts/install-missing.sh driver
	@$(BUILT)/conformance "$(SUITES)" $(OPTIONS)

bench: build $(PYTHON)/installed
	@scripts/install-missing.sh driver headers programs
	@$(BUILT)/bench $(if $(PEER),--peer "$(PEER)") $(OPTIONS)

$(PYTHON)/installed: tests/programs/requirements.txt
	@scripts/install-missing.sh python
	python3 -m venv $(PYTHON)
	$(PYTHON)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

$(TOOLS)/prometheus:
	scripts/unpack-prometheus.sh $(TOOLS)

# conda-forge has it ready built. Without micromamba it is compiled, which takes some minutes.
$(TOOLS)/deny/bin/cargo-deny:
	if command -v micromamba >/dev/null; then $(CONDA) $(CURDIR)/$(TOOLS)/deny cargo-deny=$(DENY_VERSION); \
	else $(CARGO) install --locked --root $(TOOLS)/deny --version '~$(DENY_VERSION)' cargo-deny; fi

$(TOOLS)/buf:
	$(CONDA) $(CURDIR)/$@ buf

$(TOOLS)/helm:
	$(CONDA) $(CURDIR)/$@ kubernetes-helm

$(TOOLS)/compose:
	$(CONDA) $(CURDIR)/$@ docker-compose

$(TOOLS)/cluster:
	$(CONDA) $(CURDIR)/$@ kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd coredns

include tests/drivers/drivers.mk tests/programs/programs.mk tests/fuzz/fuzz.mk tests/releases.mk tests/clients/clients.mk
