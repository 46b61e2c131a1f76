# Needs common.sh, and the repository's root as the current folder.

find_python() {
  local python
  for python in python3 python3.14 python3.13 python3.12 python3.11; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  root_on_debian || die "mdtest needs Python 3.11 or later, with its venv module"
  apt_install python3-venv
  echo /usr/bin/python3
}

# use_venv EXTRAS: installs mdtest in .venv unless that is up to date, and puts it on PATH.
use_venv() {
  local python stamp=.venv/installed${1:+-$1} wanted
  wanted=$(cat pyproject.toml constraints.txt | cksum)
  if ! .venv/bin/python -m pip --version >/dev/null 2>&1; then
    python=$(find_python)
    "$python" -m venv --clear .venv
  fi
  if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    say "Installing mdtest in .venv"
    quietly .venv/bin/python -m pip install --constraint constraints.txt --editable ".${1:+[$1]}" ||
      die "pip could not install mdtest"
    echo "$wanted" >"$stamp"
  fi
  export PATH=$PWD/.venv/bin:$PATH
}
