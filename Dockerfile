# mdtest itself, for CI. It needs the engine's socket, and the workdir at the path that it has
# on the host: see compose.yaml. The sandbox's image is docker/Dockerfile.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates git python3 python3-venv \
 && rm -rf /var/lib/apt/lists/*

COPY . /tmp/source
RUN python3 -m venv /opt/mdtest \
 && /opt/mdtest/bin/pip install --no-cache-dir --constraint /tmp/source/constraints.txt /tmp/source \
 && ln -s /opt/mdtest/bin/mdtest /usr/local/bin/ \
 && install /tmp/source/scripts/container-entrypoint.sh /usr/local/bin/ \
 && rm -rf /tmp/source

ENV LANG=C.UTF-8
ENTRYPOINT ["container-entrypoint.sh"]
CMD ["--help"]
