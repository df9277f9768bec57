# The targets that run other people's programs.

.PHONY: test-sycl

test-sycl: build $(DRIVERS)/intel $(DRIVERS)/sycl
	OCL_ICD_VENDORS=$(DRIVERS)/intel/etc/OpenCL/vendors SYCL_PREFIX=$(DRIVERS)/sycl $(SUITE) a_sycl_program

$(DRIVERS)/sycl:
	python3 -m venv $@
	$@/bin/pip install --quiet --disable-pip-version-check dpctl==0.22.1 dpnp==0.20.0
