# The fuzzers.

FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/targets/*.rs)))

.PHONY: fuzz

fuzz:
	@scripts/install-missing.sh driver linters
	@$(CARGO) fuzz --version >/dev/null 2>&1 || $(CARGO) install --locked cargo-fuzz
	for target in $(FUZZ_TARGETS); do \
	  POCL_WORK_GROUP_SPECIALIZATION=0 $(CARGO) fuzz run --fuzz-dir tests/fuzz --target-dir target/fuzz --sanitizer none \
	    $$target -- -max_total_time=$(FUZZ_SECONDS) -timeout=20 -close_fd_mask=3 || exit; \
	done
