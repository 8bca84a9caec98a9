# From the repository's root: docker build -f deploy/container/Dockerfile -t fanwave .
# Units run in this image, so build on it with the programs that they need.
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source --root /installed

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home fanwave \
    && install -d -o fanwave -g fanwave /state /tickets/worker
COPY --from=build /installed/bin/fanwave /usr/local/bin/
USER 10001
WORKDIR /home/fanwave
ENTRYPOINT ["tini", "--", "fanwave"]
