# The default image for specs with `browser = true`. docs/web.md has these lines for other images.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
RUN apt-get update \
 && apt-get install -y --no-install-recommends chromium-headless-shell fonts-dejavu-core \
 && rm -rf /var/lib/apt/lists/*
RUN cd "$(mktemp -d)" \
 && npm pack --silent --cache . agent-browser@0.41.2 \
 && tar -xzOf agent-browser-*.tgz "package/bin/agent-browser-linux-musl-$(node -p process.arch)" \
      >/usr/local/bin/agent-browser \
 && chmod 755 /usr/local/bin/agent-browser \
 && rm -rf "$PWD"
