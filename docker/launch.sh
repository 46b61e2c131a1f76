# Runs one command in a sandbox. The runner sends this text on stdin, followed by a call of
# `launch`, so that variables and prompts are in no argument list and no stored config.
# Stopping must work when no process can be started, so it uses builtins alone.

# Kills the command's process group, and whatever left the group but kept its variables.
end_job() {
  local round process variable found
  kill -KILL -- "-$job"
  for round in 1 2 3 4 5; do
    found=
    for process in /proc/[0-9]*; do
      while IFS= read -r -d '' variable; do
        [[ $variable == "MDTEST_JOB=$job_name" ]] && kill -KILL "${process#/proc/}" && found=1
      done <"$process/environ"
    done
    [[ $found ]] || break
  done
}

# Once the runner hangs up, a server left in the background must still have somewhere to write.
relay() {
  trap '' PIPE
  cat
  exec cat >/dev/null
}

obey() {
  local word
  while read -r -u 9 word; do
    [[ $word == go ]] || {
      end_job
      return
    }
    echo >&96
  done
}

# launch MARKER JOB_NAME LEAVES_JOBS: runs the function `start`, which the runner defines.
# A line on stdin stops it, except `go`, which it can read on descriptor 96.
# Both streams end with MARKER, the exit status and the new OOM kills.
launch() {
  local marker=$1 job_name=$2 leaves_jobs=$3 job watcher code ooms
  exec 9<&0 </dev/null 96<> <(:)
  [[ $leaves_jobs ]] && exec > >(relay 9<&- 2>/dev/null) 2>&1
  exec 8>&2 2>/dev/null
  __mdtest_count_ooms
  ooms=$__mdtest_ooms
  set -m
  MDTEST_JOB=$job_name start 2>&8 8>&- 9<&- &
  job=$!
  set +m
  obey >/dev/null 8>&- &
  watcher=$!
  wait "$job"
  code=$?
  kill -KILL "$watcher"
  [[ $leaves_jobs && $code != 137 ]] || end_job
  __mdtest_count_ooms
  printf '\036%s %d %d\n' "$marker" "$code" "$((__mdtest_ooms - ooms))"
  if [[ $leaves_jobs ]]; then
    read -r -t 10 -u 9 # Podman cuts the stream when this ends, and `relay` may be behind
  else
    printf '\036%s 0 0\n' "$marker" >&8
  fi
}
