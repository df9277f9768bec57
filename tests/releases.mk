# `make test-release` runs release 0.1.0 against this version, on either side. It builds that release from the
# repository's history, so it needs a full clone.

RELEASE_COMMIT := fd8133a
RELEASE := $(CURDIR)/target/releases/$(RELEASE_COMMIT)

.PHONY: test-release

test-release: $(RELEASE)/built
	@scripts/install-missing.sh driver headers
	RELEASE_BUILD=$(RELEASE)/target/release $(SUITE) with_release::

$(RELEASE)/built:
	mkdir -p $(@D)
	git archive --output $(@D)/source.tar $(RELEASE_COMMIT)
	tar --extract --file $(@D)/source.tar --directory $(@D)
	$(CARGO) build --release --locked --manifest-path $(@D)/Cargo.toml --target-dir $(@D)/target
	touch $@
