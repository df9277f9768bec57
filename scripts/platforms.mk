# Building for other platforms than this machine's. It needs micromamba, on x86-64. scripts/cross.sh names the tools.

PLATFORMS := x86_64 aarch64 windows
STAGES := target/stages
CROSS := $(TOOLS)/cross
CAN_CROSS := $(and $(shell command -v micromamba),$(filter x86_64,$(shell uname -m)))
CROSS_RUST := 1.94

.PHONY: $(PLATFORMS:%=stage-%) lint-windows

BUILD_PROGRAMS := build --profile dist --locked --bin telecld --bin telecl --bin raytrace
LINUX_BUILT = target/cross/$(1)/$(1)-unknown-linux-gnu/dist

# Cargo would link everything again each time, since the programs and the library need the same crate in two forms.
SOURCES = $(shell find Cargo.* .cargo cli client-icd loader proto server tests/Cargo.toml tests/src scripts/cross.sh \
  scripts/notices.sh scripts/platforms.mk scripts/stage.sh)

$(PLATFORMS:%=stage-%): stage-%: $(STAGES)/%/built

$(STAGES)/x86_64/built $(STAGES)/aarch64/built: $(STAGES)/%/built: $(CROSS)/gcc-for-% $(SOURCES)
	scripts/cross.sh $* cargo $(BUILD_PROGRAMS)
	scripts/cross.sh $* cargo build-library
	scripts/cross.sh $* scripts/stage.sh $(call LINUX_BUILT,$*) $(STAGES)/$* $(call LINUX_BUILT,x86_64)
	touch $@

# The programs for x86-64 write the man pages.
$(STAGES)/aarch64/built: $(STAGES)/x86_64/built

$(STAGES)/windows/built: $(CROSS)/rust $(SOURCES)
	@scripts/install-missing.sh mingw
	scripts/cross.sh windows cargo build --profile dist --locked --package telecl-client --bin telecl
	scripts/cross.sh windows cargo build-library
	scripts/cross.sh windows scripts/stage.sh target/cross/windows/x86_64-pc-windows-gnu/dist $(STAGES)/windows
	touch $@

# For this target, clippy asks for `const` in a `thread_local!` that has it.
lint-windows: $(CROSS)/rust
	@scripts/install-missing.sh mingw
	scripts/cross.sh windows cargo clippy --locked --package telecl-client -- -D warnings -A clippy::missing_const_for_thread_local
	scripts/cross.sh windows loader/build.sh target/cross/windows
	x86_64-w64-mingw32-gcc -fsyntax-only -Wall -Wextra -Werror -idirafter /usr/include tests/clients/windows/*.c

$(CROSS)/rust:
	$(CONDA) $(CURDIR)/$(CROSS) rust=$(CROSS_RUST) rust-src=$(CROSS_RUST) sysroot_linux-64=2.17
	touch $@

# The compiler would put its own folder in the run path of each program.
$(CROSS)/gcc-for-%: $(CROSS)/rust
	$(subst create,install,$(CONDA)) $(CURDIR)/$(CROSS) rust-std-$*-unknown-linux-gnu=$(CROSS_RUST) \
	  gcc_impl_linux-$(subst x86_,,$*) sysroot_linux-$(subst x86_,,$*)=2.17
	sed -i 's/%{!static:-rpath [^}]*}//' $(CROSS)/lib/gcc/*/*/specs
	touch $@
