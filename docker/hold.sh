# A sandbox's first process. It holds the container open for as long as the runner holds its
# stdin, so that not even `kill -9` of the runner leaves an agent behind.
# With the argument `keep`, the container outlives the runner, but nothing in it does.
if [[ -w /etc/passwd && $UID != 0 && $(</etc/passwd) != *":x:$UID:"* ]]; then
  echo "mdtest:x:$UID:${GROUPS[0]}::$HOME:/bin/bash" >>/etc/passwd
fi
while read -r _; do :; done
[[ ${1-} == keep ]] || exit 0
kill -KILL -1
trap exit TERM
while :; do
  sleep 86400 &
  wait
done
