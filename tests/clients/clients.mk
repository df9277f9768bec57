# `make test-client-windows` runs a client of another platform against this machine's server. ONLY=TEXT picks tests by name.

ON_PLATFORMS := $(PLATFORMS:%=test-client-%)
FOR_CLIENTS := scenario:: random::tls_ random::plain_tcp_ random::a_unix_socket random::moves_match random::kills_and_moves clients::

.PHONY: $(ON_PLATFORMS) test-arm-server test-foreign-packages test-git-installs

$(ON_PLATFORMS): test-client-%: stage-%
	@scripts/install-missing.sh driver headers $(subst aarch64,qemu,$(subst windows,wine,$(filter-out x86_64,$*)))
	scripts/cross.sh $* tests/clients/build.sh $*
	for tests in $(or $(ONLY),$(FOR_CLIENTS)); do TEST_CLIENT=$* $(SUITE) $$tests || exit; done

test-arm-server: build packages target/clients/arm-root
	@scripts/install-missing.sh driver headers arm-machine
	tests/clients/arm-server.sh

test-foreign-packages: packages target/clients/i386-root
	@scripts/install-missing.sh driver headers qemu wine
	scripts/cross.sh windows tests/clients/build.sh windows
	tests/deploy/foreign-packages.sh

# Each builds the last commit from nothing.
test-git-installs: build
	@scripts/install-missing.sh driver python
	tests/deploy/cargo-install.sh
	tests/deploy/wheel.sh git+file://$(CURDIR)

target/clients/arm-root:
	ARCHITECTURE=arm64 scripts/unpack-debian.sh $@ trixie pocl-opencl-icd ocl-icd-libopencl1 busybox-static linux-image-arm64-16k

target/clients/i386-root:
	ARCHITECTURE=i386 scripts/unpack-debian.sh $@ bookworm clinfo ocl-icd-libopencl1
