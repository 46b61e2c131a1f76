#!/bin/bash
# Like the official image, it first runs a server on its Unix socket alone, for the set-up scripts.
# A plain `pg_isready` then already succeeds, while no other container can connect.
set -euo pipefail
shopt -s nullglob
if [ "$(id -u)" = 0 ]; then
  install -d -o postgres -g postgres -m 700 "$PGDATA"
  exec setpriv --reuid postgres --regid postgres --init-groups bash "$0" "$@"
fi
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  export PGUSER=${POSTGRES_USER:-postgres}
  database=${POSTGRES_DB:-$PGUSER}
  initdb --no-sync --auth=trust --username="$PGUSER" --pwfile=<(echo "${POSTGRES_PASSWORD:?}")
  echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
  echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
  pg_ctl --wait --options="-c listen_addresses='' -c fsync=off" start
  [ "$database" = postgres ] || createdb "$database"
  for script in /docker-entrypoint-initdb.d/*.sql; do
    psql --set=ON_ERROR_STOP=1 --file="$script" "$database"
  done
  pg_ctl --wait --mode=fast stop
fi
exec "$@"
