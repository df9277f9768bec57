# Three images, chosen with --target: server, client and demo. Build from the repository's root.

ARG BASE=debian:bookworm-slim
ARG BUILDER=rust:1-bookworm

FROM ${BUILDER} AS binaries
# `staged` takes what `make stage` has left, if the base's glibc is new enough for it. Any builder will do then.
ARG BINARIES=source
COPY . /telecl
RUN { [ "$BINARIES" = staged ] || make -C /telecl stage; } && mv /telecl/target/stage /stage && rm -r /telecl

# Only files, for `COPY --from=telecl-client / /` in any image that has glibc and an OpenCL loader.
FROM scratch AS client
COPY --from=binaries /stage/client/bin /usr/local/bin
COPY --from=binaries /stage/client/lib /usr/local/lib
COPY --from=binaries /stage/client/share/doc /usr/local/share/doc
COPY deploy/container/telecl.icd /etc/OpenCL/vendors/

# A program's image, with no driver.
FROM ${BASE} AS demo
RUN apt-get update && apt-get install -y --no-install-recommends ocl-icd-libopencl1 clinfo \
 && rm -rf /var/lib/apt/lists/* && useradd --uid 1000 --create-home artist
COPY --from=client / /
COPY --from=binaries /stage/demo/bin /usr/local/bin
COPY --from=binaries /stage/demo/share/doc /usr/local/share/doc
USER 1000:1000
WORKDIR /home/artist
CMD ["raytrace", "picture.png"]

FROM ${BASE} AS server
# cpu, nvidia, amd or intel. NVIDIA's container runtime brings that driver's library.
# As BASE, amd needs Debian 13 or later, and a current driver for intel needs Debian 14: `make images` chooses so.
ARG DRIVER=cpu
RUN case "$DRIVER" in \
      cpu) driver=pocl-opencl-icd ;; \
      nvidia) mkdir -p /etc/OpenCL/vendors && echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd ;; \
      amd) driver=rocm-opencl-icd ;; \
      intel) driver=intel-opencl-icd ;; \
      *) echo "DRIVER is $DRIVER, and must be cpu, nvidia, amd or intel" >&2 && exit 1 ;; \
    esac \
 && apt-get update && apt-get install -y --no-install-recommends ocl-icd-libopencl1 tini ${driver:-} \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 7463 telecl && useradd --uid 7463 --gid 7463 --home-dir /var/lib/telecl telecl \
 && install -d -o telecl -g telecl /var/lib/telecl /run/telecl
COPY --from=binaries /stage/server/bin /usr/local/bin
COPY --from=binaries /stage/server/share/doc /usr/local/share/doc
ENV XDG_STATE_HOME=/var/lib NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 7463:7463
EXPOSE 7463
# tini collects what killed workers leave.
ENTRYPOINT ["tini", "--", "telecld"]
CMD ["serve"]
