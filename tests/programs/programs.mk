# The targets that run other people's programs.

PROGRAMS := $(CURDIR)/target/programs

.PHONY: test-programs test-sycl

# One test at a time, since each keeps every core busy. ONLY=hashcat picks by name.
test-programs: $(PROGRAMS)/python/installed
	@scripts/install-missing.sh driver headers real-programs
	PROGRAMS_PREFIX=$(PROGRAMS) $(SUITE) --test-threads 1 real_programs::$(ONLY)

test-sycl: build $(DRIVERS)/intel $(DRIVERS)/sycl
	OCL_ICD_VENDORS=$(DRIVERS)/intel/etc/OpenCL/vendors SYCL_PREFIX=$(DRIVERS)/sycl $(SUITE) a_sycl_program

# The benchmark times four of them.
bench: $(PROGRAMS)/python/installed

$(PROGRAMS)/python/installed: tests/programs/real-programs.txt
	@scripts/install-missing.sh python
	test -e $(@D)/bin/pip || python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

$(DRIVERS)/sycl:
	python3 -m venv $@
	$@/bin/pip install --quiet --disable-pip-version-check dpctl==0.22.1 dpnp==0.20.0
