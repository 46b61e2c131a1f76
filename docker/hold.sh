# A sandbox's first process. It holds the container open for as long as the runner holds its
# stdin, so that not even `kill -9` of the runner leaves an agent behind.
# With the first argument `keep`, the container outlives the runner, but nothing in it does.
# The others are names that the workspace holds. Its one line says whether it sees any of them.
workspace=missing user=unnamed
(($# > 1)) || workspace=present
for name in "${@:2}"; do [[ -e $name || -L $name ]] && workspace=present; done
name_user "$UID" "${GROUPS[0]}" "$HOME" && user=named
echo "mdtest-started $workspace $user"
while read -r _; do :; done
[[ ${1-} == keep ]] || exit 0
kill -KILL -1
trap exit TERM
while :; do
  sleep 86400 &
  wait
done
