# Bash reports a job that a signal has ended, with its pid and at some later time, unless it has a
# trap for that signal. It takes one even for KILL.
# shellcheck disable=SC2173
trap : KILL HUP QUIT ABRT BUS SEGV USR1 USR2 ALRM
