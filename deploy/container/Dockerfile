# Each image is chosen with --target. Build from the repository's root.

ARG BASE=debian:bookworm-slim
ARG BUILDER=rust:1-bookworm

FROM ${BUILDER} AS binaries
# BINARIES=staged uses the files that `make stage` has left, instead of compiling. Any BUILDER will do then, but the
# glibc of BASE must be new enough for those files.
ARG BINARIES=source
COPY . /telecl
RUN { [ "$BINARIES" = staged ] || make -C /telecl stage; } && mv /telecl/target/stage /stage && rm -r /telecl

# This image has only files. Use `COPY --from=telecl-client / /` in any image that has glibc and an OpenCL loader.
FROM scratch AS client
COPY --from=binaries /stage/client/bin /usr/local/bin
COPY --from=binaries /stage/client/lib /usr/local/lib
COPY --from=binaries /stage/client/share/doc /usr/local/share/doc
COPY deploy/container/telecl.icd /etc/OpenCL/vendors/

# The same for an image that has no loader. Debian's family looks for libraries in the first folder, and Red Hat's in the second.
FROM client AS client-with-loader
COPY --from=binaries /stage/client/lib/telecl/loader /usr/lib
COPY --from=binaries /stage/client/lib/telecl/loader /usr/lib64

# The client, a loader and clinfo, with no driver. It can be run as it is, or be the base of a program's image.
FROM ${BASE} AS runnable-client
RUN apt-get update && apt-get install -y --no-install-recommends ocl-icd-libopencl1 clinfo \
 && rm -rf /var/lib/apt/lists/* && useradd --uid 1000 --create-home artist
COPY --from=client / /
USER 1000:1000
WORKDIR /home/artist
CMD ["telecl", "doctor"]

# An example of a program's image.
FROM runnable-client AS demo
COPY --from=binaries /stage/demo/bin /usr/local/bin
COPY --from=binaries /stage/demo/share/doc /usr/local/share/doc
CMD ["raytrace", "picture.png"]

FROM ${BASE} AS server
# DRIVER is cpu, nvidia, amd or intel. For nvidia, NVIDIA's container runtime mounts the driver's library. For amd,
# BASE must be Debian 13 or later, and for a current intel driver it must be Debian 14. `make images` chooses the
# BASE.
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
# tini reaps the processes that killed workers leave behind.
ENTRYPOINT ["tini", "--", "telecld"]
CMD ["serve"]
