# Each target installs what it needs, so all of them work from a fresh clone.

CARGO ?= cargo
BUILT := target/release
PYTHON := target/python
DRIVERS := $(CURDIR)/target/drivers
FUZZ := --manifest-path tests/fuzz/Cargo.toml
FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/targets/*.rs)))
SUITE := $(CARGO) test --release --locked --workspace --test suite --

.PHONY: build demo test lint test-drivers test-sycl soak fuzz conformance bench

build:
	$(CARGO) build --release --locked

demo:
	@scripts/install-missing.sh driver
	@$(MAKE) --no-print-directory build
	@$(BUILT)/demo target/demo.png $(OPTIONS)

test: $(PYTHON)/installed
	@scripts/install-missing.sh driver headers programs
	$(CARGO) test --release --locked --workspace --no-fail-fast

lint: $(PYTHON)/installed
	@scripts/install-missing.sh headers linters
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) fmt $(FUZZ) --check
	$(CARGO) clippy --locked $(FUZZ) --target-dir target -- -D warnings
	$(CARGO) clippy --locked --workspace --all-features -- -D warnings
	$(CC) -fsyntax-only -Wall -Wextra -Werror tests/*/*.c
	cppcheck --quiet --error-exitcode=1 --enable=warning,portability tests
	shellcheck .ci/run scripts/*.sh
	$(PYTHON)/bin/ruff check --no-cache tests/programs
	$(PYTHON)/bin/mypy --strict --allow-untyped-calls --ignore-missing-imports --cache-dir target/mypy tests/programs

# The scenarios on PoCL 7.1 and on Intel's runtime, which have SPIR-V, sub-groups, pipes and
# device-side queues, and then with both on one server. It needs micromamba.
test-drivers: $(DRIVERS)/pocl $(DRIVERS)/intel
	@scripts/install-missing.sh driver headers
	OCL_ICD_VENDORS=$(DRIVERS)/pocl/etc/OpenCL/vendors $(SUITE) scenario::
	OCL_ICD_VENDORS=$(DRIVERS)/intel/etc/OpenCL/vendors $(SUITE) scenario::
	mkdir -p $(DRIVERS)/both && cp -L $(^:=/etc/OpenCL/vendors/*.icd) $(DRIVERS)/both
	OCL_ICD_VENDORS=$(DRIVERS)/both $(SUITE) each_driver_has_its_own

test-sycl: build $(DRIVERS)/intel $(DRIVERS)/sycl
	OCL_ICD_VENDORS=$(DRIVERS)/intel/etc/OpenCL/vendors SYCL_PREFIX=$(DRIVERS)/sycl $(SUITE) a_sycl_program

# A thousand dropped connections, and ten minutes of 64 clients.
soak:
	@scripts/install-missing.sh driver headers
	TELECL_SOAK=1 $(SUITE) --nocapture under_load

fuzz:
	@scripts/install-missing.sh driver linters
	@$(CARGO) fuzz --version >/dev/null 2>&1 || $(CARGO) install --locked cargo-fuzz
	for target in $(FUZZ_TARGETS); do \
	  POCL_WORK_GROUP_SPECIALIZATION=0 $(CARGO) fuzz run --fuzz-dir tests/fuzz --target-dir target/fuzz --sanitizer none \
	    $$target -- -max_total_time=$(FUZZ_SECONDS) -timeout=20 -close_fd_mask=3 || exit; \
	done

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

$(DRIVERS)/pocl:
	micromamba create --yes --quiet --prefix $@ --channel conda-forge pocl-cpu=7.1 pocl-remote=7.1

$(DRIVERS)/sycl:
	python3 -m venv $@
	$@/bin/pip install --quiet --disable-pip-version-check dpctl==0.22.1 dpnp==0.20.0

$(DRIVERS)/intel:
	micromamba create --yes --quiet --prefix $@ --channel conda-forge intel-opencl-rt
