ARG BUILDER=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM $BUILDER AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --no-default-features --features binary,k8s-latest --bin controller-manager

FROM $BASE
# ovs-ofctl is for pod-route, and the certificates are for the cloud modes of node-ipam.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates openvswitch-common \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/controller-manager /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["controller-manager"]
