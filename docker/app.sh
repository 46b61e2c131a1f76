# Runs the project's app, and waits for it and for services. The runner adds a call of one of these functions.

# serve LOG: runs the command on stdin. Its output goes to the runner, and to a file for the agent.
serve() {
  local start code round
  IFS= read -r -d '' start
  exec 3> >(tee "$1")
  bash --noprofile --norc -c "$start" </dev/null >&3 2>&3 3>&-
  code=$?
  exec 3>&-
  # Its last words must get through. A process that it left behind would keep tee open for ever.
  for round in {1..20}; do kill -0 $! 2>/dev/null && sleep 0.05; done
  exit "$code"
}

# listens HOST PORT...
listens() {
  local port
  for port in "${@:2}"; do { : <>"/dev/tcp/$1/$port"; } 2>/dev/null && return; done
  echo "nothing listens on port ${*:2}"
  return 1
}

# answers HOST PORT PATH AUTHORITY. It needs no curl, which an image may lack.
answers() {
  local status=
  { printf 'GET %s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n' "$3" "$4" >&3 &&
    read -r -u 3 _ status _ && cat <&3 >/dev/null; } 2>/dev/null 3<>"/dev/tcp/$1/$2"
  [[ $status == [1-4]* ]] && return
  echo "${status:+it answers with status }${status:-nothing answers on port $2}"
  return 1
}

succeeds() { bash --noprofile --norc -c "$1"; }

# wait_until CHECK...: prints one line for each try that fails.
wait_until() {
  local said
  until said=$("$@" 2>&1); do
    echo "${said##*$'\n'}"
    sleep 0.1
  done
}

# mountable PATH KIND...: for each path that a service mounts, makes a missing folder, as Compose does.
# The engine would follow a link on its own host, so none may be on the way.
mountable() {
  local path
  while (($#)); do
    path=$1
    while :; do
      [[ ! -L ./$path ]] || { echo "$path is a link" && return 1; }
      [[ $path == */* ]] || break
      path=${path%/*}
    done
    [[ -e ./$1 || $2 == folder ]] || { echo "$1 is hidden from the workspace" && return 1; }
    [[ -e ./$1 ]] || mkdir -p "./$1" || return
    shift 2
  done
}
