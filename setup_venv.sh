# Sourced by run.sh, test.sh and .ci/run: `prepare [EXTRA...]` makes .venv and installs what is missing.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$root/.venv

find_python() {
  local candidate
  for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11 python}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "trajlab needs Python 3.11 or newer: install one, or name it in \$PYTHON." >&2
  return 2
}

prepare() {
  local python part state missing=()
  if [[ ! -x $venv/bin/python || ! -x $venv/bin/pip ]]; then
    python=$(find_python) || exit 2
    "$python" -m venv "$venv"
  fi
  # A stamp per extra: pip runs again only if the requirements changed or the checkout moved.
  state="$root $(cksum <"$root/pyproject.toml")"
  for part in core "$@"; do
    [[ -f $venv/.installed-$part && $(<"$venv/.installed-$part") == "$state" ]] || missing+=("$part")
  done
  ((${#missing[@]})) || return 0
  echo "Installing into $venv (a minute or two, once) ..." >&2
  if [[ " ${missing[*]} " == *" harness "* && -z $("$venv/bin/python" -m pip show torch 2>/dev/null) ]]; then
    "$venv/bin/python" -m pip install --quiet "$(grep ^torch "$root/requirements.txt")" >&2
  fi
  (cd "$root" && IFS=, && "$venv/bin/python" -m pip install --quiet -e ".${1:+[$*]}" >&2)
  for part in "${missing[@]}"; do echo "$state" >"$venv/.installed-$part"; done
}
