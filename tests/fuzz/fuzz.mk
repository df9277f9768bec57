# The fuzzers, with AddressSanitizer.

FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/targets/*.rs)))

# Stable Rust ships the sanitizer's runtime, but takes its flag only with RUSTC_BOOTSTRAP. Leaks are not looked
# for, since the driver and its compiler have their own. A size that no machine has must give an error, not a report.
FUZZ_ENVIRONMENT := RUSTC_BOOTSTRAP=1 ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
  POCL_WORK_GROUP_SPECIALIZATION=0

.PHONY: fuzz

# In `commands`, the driver's compiler takes over SIGABRT, so a panic or an assertion is reported only on stderr.
fuzz:
	@scripts/install-missing.sh driver linters
	@$(CARGO) fuzz --version >/dev/null 2>&1 || $(CARGO) install --locked cargo-fuzz
	for target in $(FUZZ_TARGETS); do \
	  $(FUZZ_ENVIRONMENT) $(CARGO) fuzz run --fuzz-dir tests/fuzz --target-dir target/fuzz --sanitizer address \
	    $$target -- -max_total_time=$(FUZZ_SECONDS) -timeout=20 \
	    -close_fd_mask=$$(test $$target = commands && echo 1 || echo 3) || exit; \
	done
