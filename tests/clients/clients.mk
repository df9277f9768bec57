# `make test-client-windows` runs a client of another platform against this machine's server. ONLY=TEXT picks tests by name.

ON_PLATFORMS := $(PLATFORMS:%=test-client-%)
FOR_CLIENTS := scenario:: random::tls_ random::plain_tcp_ random::a_unix_socket random::moves_match random::kills_and_moves clients::

.PHONY: $(ON_PLATFORMS)

$(ON_PLATFORMS): test-client-%: stage-%
	@scripts/install-missing.sh driver headers $(subst aarch64,qemu,$(subst windows,wine,$(filter-out x86_64,$*)))
	scripts/cross.sh $* tests/clients/build.sh $*
	for tests in $(or $(ONLY),$(FOR_CLIENTS)); do TEST_CLIENT=$* $(SUITE) $$tests || exit; done
