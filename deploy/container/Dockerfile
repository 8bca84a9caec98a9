# From the repository's root: docker build -f deploy/container/Dockerfile -t fanwave:0.1.0 .
# Units run in this image, so build on it with the programs that they need.
FROM docker.io/library/rust:1.100-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source --root /installed

FROM docker.io/library/debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home fanwave \
    && install -d -o fanwave -g fanwave /state /tickets/worker
# For a coordinator with a Kubernetes pool. It should be within one minor version of the cluster.
COPY --from=registry.k8s.io/kubectl:v1.34.1 /bin/kubectl /usr/local/bin/
COPY --from=build /installed/bin/fanwave /usr/local/bin/
# NVIDIA's container runtime otherwise leaves out the libraries for EGL, Vulkan and video.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics,video
USER 10001
WORKDIR /home/fanwave
ENTRYPOINT ["tini", "--", "fanwave"]
