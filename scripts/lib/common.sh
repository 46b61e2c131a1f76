# Shared by the scripts in this folder. Source it; it runs nothing.

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 3
}

have() { command -v "$1" >/dev/null 2>&1; }

root_on_debian() { [ "$(id -u)" = 0 ] && grep -qx 'ID=debian' /etc/os-release 2>/dev/null; }

# quietly COMMAND...: shows the command's output only when it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    printf '%s\n' "$output" | tail -n 40 >&2
    return 1
  }
}

apt_install() {
  say "Installing $* from Debian's packages"
  # One unreachable third-party source fails the update, yet Debian's own lists are fetched.
  apt-get update >/dev/null 2>&1 || true
  # Runlevel 1 keeps the packages from starting their system-wide services.
  quietly env DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 \
    apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=120 "$@" ||
    die "apt-get could not install $*"
}

forget_credentials() {
  local name
  for name in $(compgen -e); do
    case $name in ANTHROPIC_* | CLAUDE_* | OPENAI_* | CODEX_*) unset "$name" ;; esac
  done
}

# The comment at the top of the running script.
usage() { sed -n '2,/^set /s/^# \{0,1\}//p' "$script"; }

script=$(cd "$(dirname "$0")" && pwd)/${0##*/}
