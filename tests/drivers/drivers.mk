# The targets that test other drivers and loaders.

.PHONY: test-drivers

# The scenarios on PoCL 7.1 and on Intel's runtime, which have SPIR-V, sub-groups, pipes and
# device-side queues, and then with both on one server. It needs micromamba.
test-drivers: $(DRIVERS)/pocl $(DRIVERS)/intel
	@scripts/install-missing.sh driver headers
	OCL_ICD_VENDORS=$(DRIVERS)/pocl/etc/OpenCL/vendors $(SUITE) scenario::
	OCL_ICD_VENDORS=$(DRIVERS)/intel/etc/OpenCL/vendors $(SUITE) scenario::
	mkdir -p $(DRIVERS)/both && cp -L $(^:=/etc/OpenCL/vendors/*.icd) $(DRIVERS)/both
	OCL_ICD_VENDORS=$(DRIVERS)/both $(SUITE) each_driver_has_its_own

$(DRIVERS)/pocl:
	$(CONDA) $@ pocl-cpu=7.1 pocl-remote=7.1

$(DRIVERS)/intel:
	$(CONDA) $@ intel-opencl-rt
