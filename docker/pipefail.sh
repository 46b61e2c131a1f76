# Read first by the shells that run a proof, `init` and `setup`: a failure anywhere in a pipeline
# is the pipeline's failure.
set -o pipefail

# A reader that stops early would then fail its writer, at random: Python, Node and curl all end
# with an error on a closed pipe. So the usual such readers take in the rest, up to a limit.
__mdtest_drain() {
  [[ ! -p /dev/stdin ]] || timeout 2 head -c 67108864 >/dev/null 2>&1 || :
  return "$1"
}

head() {
  local code=0 stdin_only='^(-n ?|-|--lines[= ])[0-9]+$|^$' IFS=' '
  command head "$@" || code=$?
  [[ $* =~ $stdin_only ]] || return "$code"
  __mdtest_drain "$code"
}

grep() {
  local code=0 stops_early='^-[EFPiovwx]*(q[EFPiovwx]*|m[0-9]+)$'
  command grep "$@" || code=$?
  [[ $# == 2 && $1 =~ $stops_early ]] || return "$code"
  __mdtest_drain "$code"
}

# It never ends but by a closed pipe.
yes() {
  local code=0
  command yes "$@" || code=$?
  return $((code == 141 ? 0 : code))
}
