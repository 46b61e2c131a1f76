# The images that mdtest builds on first use. The classic builder builds every earlier stage too.
ARG BASE_IMAGE=debian:bookworm-slim

# Enough to run the keeper, for runs whose specs all bring an image without Python.
FROM ${BASE_IMAGE} AS keeper
RUN apt-get update \
 && apt-get install -y --no-install-recommends bash python3 \
 && apt-get clean && rm -rf /var/lib/apt/lists/*

# The default sandbox. Debian's Node is past its end of life, so it only fetches its successor.
# Its npm is some 350 packages, which are unpacked in a fraction of the time that installing takes.
FROM keeper AS tools
RUN apt-get update \
 && apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
      ca-certificates curl git jq procps python3-pip python3-venv nodejs \
 && mkdir -p /tmp/node-old/partial && cd /tmp/node-old \
 && apt-get install -y --no-install-recommends --download-only -o Dir::Cache::Archives="$PWD" \
      -o APT::Sandbox::User=root npm \
 && ls *.deb | xargs -P 4 -I DEB dpkg-deb --extract DEB . \
 && node=node-linux-$(node -p process.arch) \
 && NODE_PATH=$PWD/usr/share/nodejs node usr/share/nodejs/npm/bin/npm-cli.js install \
      --prefix /tmp/node --cache /tmp/node/cache --ignore-scripts --no-audit --no-fund \
      --install-strategy=nested --loglevel=error "$node@24.23.0" npm@11.21.3 \
 && cd / && apt-get purge -y --autoremove -o Dpkg::Options::=--force-unsafe-io \
      -o APT::AutoRemove::RecommendsImportant=false -o APT::AutoRemove::SuggestsImportant=false nodejs \
 && mkdir -p /usr/local/lib/node_modules \
 && mv "/tmp/node/node_modules/$node/bin/node" /usr/local/bin/ \
 && mv /tmp/node/node_modules/npm /usr/local/lib/node_modules/ \
 && for tool in npm npx; do ln -s ../lib/node_modules/npm/bin/$tool-cli.js /usr/local/bin/$tool; done \
 && hash -r && npm --version \
 && apt-get clean && rm -rf /tmp/node* /root/.npm /var/lib/apt/lists/*
# The sandbox's user is whoever owns the workdir: it names itself in /etc/passwd, and its
# workdir may lie under /root. With no-new-privileges neither gives it a way to root.
RUN chmod 666 /etc/passwd /etc/group && chmod 711 /root
ENV LANG=C.UTF-8

# Only a sandbox in which an agent judges has one.
FROM tools AS agent
ARG AGENT=claude-code
COPY install-agent.sh /tmp/
RUN bash /tmp/install-agent.sh "$AGENT" /mdtest-sandbox/agent && rm -rf /tmp/*
ENV PATH=$PATH:/mdtest-sandbox/agent/bin
