# The images that mdtest builds on first use. The last stage is the default sandbox image.
ARG BASE_IMAGE=debian:bookworm-slim

# Enough to run the keeper, for runs whose specs all bring an image without Python.
FROM ${BASE_IMAGE} AS keeper
RUN apt-get update \
 && apt-get install -y --no-install-recommends bash python3 \
 && rm -rf /var/lib/apt/lists/*

FROM keeper AS tools
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      ca-certificates curl git jq nodejs npm procps python3-pip python3-venv \
 && rm -rf /var/lib/apt/lists/*
# The sandbox's user is whoever owns the workdir: it names itself in /etc/passwd, and its
# workdir may lie under /root. With no-new-privileges neither gives it a way to root.
RUN chmod 666 /etc/passwd && chmod 711 /root
ENV LANG=C.UTF-8

FROM tools AS agent
ARG AGENT=claude-code
COPY install-agent.sh /tmp/
RUN bash /tmp/install-agent.sh "$AGENT" /mdtest-sandbox/agent && rm /tmp/install-agent.sh
ENV PATH=$PATH:/mdtest-sandbox/agent/bin
