# Read first by the shell that runs a proof. Descriptor 97 is its original stdout.
__mdtest_count_ooms
__mdtest_first_ooms=$__mdtest_ooms

# Ends a step with its secret, its exit status and the OOM kills so far, and keeps $? as it was.
# With `wait`, it then waits until the runner wants the next.
__mdtest_end() {
  local code=$? REPLY
  __mdtest_count_ooms
  builtin printf '\036%s%s %d %d\n' "$1" "$2" "$code" \
    "$((__mdtest_ooms - __mdtest_first_ooms))" >&97
  [[ $3 != wait ]] || builtin read -r -u 96
  return "$code"
}
