#!/bin/bash
# Installs one pinned agent as a self-contained folder, so that it also runs in other images.
set -euo pipefail
agent=$1 target=$2

scratch=$(mktemp -d)
fetch() { npm install --prefix "$scratch" --cache "$scratch/cache" --ignore-scripts --no-audit --no-fund "$1"; }
mkdir -p "$target/bin"

case $agent in
claude-code)
  fetch @anthropic-ai/claude-code@2.1.358
  mv "$scratch/node_modules/@anthropic-ai/claude-code-linux-$(node -p process.arch)/claude" "$target/bin/"
  program=claude
  ;;
codex)
  fetch @openai/codex@0.177.3
  vendor=("$scratch"/node_modules/@openai/codex-linux-*/vendor/*)
  rm -rf "${vendor[0]}/codex-resources/voice"
  cp -a "${vendor[0]}/." "$target/"
  # It needs the system's CA bundle, which slim images lack. Only Codex reads this variable.
  cp /etc/ssl/certs/ca-certificates.crt "$target/"
  mv "$target/bin/codex" "$target/bin/codex-native"
  cat >"$target/bin/codex" <<'END'
#!/usr/bin/env bash
[[ $SSL_CERT_FILE$SSL_CERT_DIR || -s /etc/ssl/certs/ca-certificates.crt || -s /etc/pki/tls/cert.pem ]] ||
  export CODEX_CA_CERTIFICATE=${CODEX_CA_CERTIFICATE:-${0%/*}/../ca-certificates.crt}
exec "$0-native" "$@"
END
  chmod +x "$target/bin/codex"
  program=codex
  ;;
*)
  echo "unknown agent $agent; choose claude-code or codex" >&2
  exit 2
  ;;
esac

chmod -R a+rX "$target"
HOME=$scratch "$target/bin/$program" --version
rm -rf "$scratch"
