# The targets that test other drivers and loaders. tests/drivers/with.sh runs any command on one of them, and
# tests/scenarios/left_out.c says which scenarios a driver cannot run, and why.

# `make test-on-rusticl` runs the scenarios on one of these, and ONLY=TEXT those whose names start so.
IN_OWN_ROOT := pocl intel rusticl oclgrind intel-gpu
IN_DEBIAN_13 := rocm rusticl-25
ON_EACH := $(addprefix test-on-,$(IN_OWN_ROOT) $(IN_DEBIAN_13))

.PHONY: test-drivers test-debian-13-drivers test-two-drivers test-new-usm test-more-moves test-more-emulation
.PHONY: test-more-scenarios test-motion-estimation test-nvidia-loader $(ON_EACH)

# The suite on driver $1. Cargo stays outside, since the driver may bring another /usr.
suite_on = $(CARGO) --config "target.'cfg(all())'.runner = ['$(CURDIR)/tests/drivers/with.sh', '$1']" \
  test --release --locked --workspace --test suite --

# It needs micromamba. Three of the drivers are Debian 12's, which other systems lack or have in other versions.
NOT_HERE := $(if $(shell grep -sx VERSION_CODENAME=bookworm /etc/os-release),,rusticl oclgrind intel-gpu)

test-drivers: $(patsubst %,test-on-%,$(filter-out $(NOT_HERE),$(IN_OWN_ROOT))) test-two-drivers test-new-usm \
  test-more-moves test-more-emulation test-nvidia-loader $(if $(NOT_HERE),,test-motion-estimation)
	@$(if $(NOT_HERE),echo "Not run since this is not Debian 12: $(NOT_HERE)." >&2)

# These need Debian's mirror and a mount namespace, and unpack 1 GB.
test-debian-13-drivers: $(IN_DEBIAN_13:%=test-on-%)

$(ON_EACH): test-on-%: build $(DRIVERS)/%
	@scripts/install-missing.sh headers
	$(call suite_on,$*) scenario::$(ONLY)

test-two-drivers: $(DRIVERS)/pocl-and-intel
	@scripts/install-missing.sh headers
	$(call suite_on,pocl-and-intel) each_driver_has_its_own

# The scenarios that the default driver cannot run. Intel's has the most that it lacks.
test-more-scenarios: $(DRIVERS)/intel
	@scripts/install-missing.sh driver headers
	lacking=$$($(SUITE) --list --ignored scenario::) && all=$$($(SUITE) --list) && \
	  $(call suite_on,intel) --exact $$(echo "$$all" | grep -vxF "$$lacking" | sed -n 's/\(.*\): test$$/--skip \1/p')

# New USM must be zeroed too, and the default driver may have none.
test-new-usm: $(DRIVERS)/intel
	@scripts/install-missing.sh headers
	$(call suite_on,intel) sandbox::new_memory

# This driver has USM and pipes, which a move must carry or refuse.
test-more-moves: $(DRIVERS)/intel
	@scripts/install-missing.sh headers
	for test in moves::all_that moves::what_cannot; do $(call suite_on,intel) $$test || exit; done

# This driver has USM of its own, with which the emulated kind is compared.
test-more-emulation: $(DRIVERS)/intel
	@scripts/install-missing.sh headers
	$(call suite_on,intel) emulation::the_scenarios

# Only an earlier generation of Intel's GPUs has the built-in kernels.
test-motion-estimation: $(DRIVERS)/intel-gpu
	@scripts/install-missing.sh headers
	INTEL_GPU=skl $(call suite_on,intel-gpu) scenario::an_accelerator

# The client, its installation and the server all use this loader, with the machine's own driver.
test-nvidia-loader: $(DRIVERS)/nvidia-loader
	@scripts/install-missing.sh driver headers programs
	for test in scenario::device scenario::a_kernel setup::a_users_installation setup::the_doctor_passes; do \
	  $(call suite_on,nvidia-loader) $$test || exit; \
	done

# PoCL 7.1 and Intel's CPU runtime have SPIR-V, sub-groups, pipes and device-side queues.
$(DRIVERS)/pocl:
	$(CONDA) $@ pocl-cpu=7.1 pocl-remote=7.1

$(DRIVERS)/intel:
	$(CONDA) $@ intel-opencl-rt

$(DRIVERS)/pocl-and-intel: $(DRIVERS)/pocl $(DRIVERS)/intel
	mkdir -p $@/etc/OpenCL/vendors
	cp -L $(^:=/etc/OpenCL/vendors/*.icd) $@/etc/OpenCL/vendors

$(DRIVERS)/rusticl:
	scripts/unpack-driver.sh $@ mesa-opencl-icd libRusticlOpenCL.so.1

$(DRIVERS)/oclgrind:
	scripts/unpack-driver.sh $@ oclgrind liboclgrind-rt-icd.so

$(DRIVERS)/intel-gpu:
	scripts/unpack-driver.sh $@ intel-opencl-icd libigdrcl.so

$(DRIVERS)/nvidia-loader: | $(PYTHON)/installed
	$(PYTHON)/bin/pip install --quiet --disable-pip-version-check --no-deps --target $@ nvidia-cuda-opencl-cu12==12.9.19

# The two drivers, the headers that ROCm's compiler reads, and the programs that the suite runs.
$(DRIVERS)/debian-13:
	scripts/unpack-debian.sh $@ trixie mesa-opencl-icd rocm-opencl-icd libclang-common-17-dev \
	  bash dash coreutils util-linux mount grep sed findutils gcc libc6-dev ocl-icd-opencl-dev clinfo

$(DRIVERS)/rusticl-25: | $(DRIVERS)/debian-13
	mkdir -p $@/etc/OpenCL/vendors
	echo libRusticlOpenCL.so.1 >$@/etc/OpenCL/vendors/rusticl.icd

$(DRIVERS)/rocm: tests/drivers/offline.c | $(DRIVERS)/debian-13
	@scripts/install-missing.sh headers
	mkdir -p $@/etc/OpenCL/vendors
	$(CC) -shared -fPIC $< -o $@/liboffline.so
	echo $@/liboffline.so >$@/etc/OpenCL/vendors/rocm.icd
	touch $@
