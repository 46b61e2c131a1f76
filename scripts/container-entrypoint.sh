#!/bin/sh
# Runs mdtest as the workdir's owner, so that results and proofs do not belong to root.
set -eu
HOME=$(mktemp -d)
export HOME
[ "$(id -u)" = 0 ] || exec mdtest "$@"

user=$(stat -c %u .) group=$(stat -c %g .)
engine_group=$(stat -c %g /var/run/docker.sock 2>/dev/null) || engine_group=$group
chown "$user" "$HOME"
exec setpriv --reuid "$user" --regid "$group" --groups "$engine_group" mdtest "$@"
