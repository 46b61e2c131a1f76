# Sets __mdtest_ooms to how many processes the kernel has killed here for lack of memory.
__mdtest_count_ooms() {
  local file key value
  __mdtest_ooms=0
  for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [[ -r $file ]] || continue
    while IFS=' ' builtin read -r key value; do
      [[ $key != oom_kill ]] || __mdtest_ooms=$value
    done <"$file"
  done
}
