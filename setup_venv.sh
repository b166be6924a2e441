# shellcheck shell=bash
# Sourced by run.sh, test.sh and .ci/run: `prepare [EXTRA...]` makes .venv and installs what is missing.
# macOS has bash 3.2, so nothing newer is used here. In that bash, `set -u` rejects the expansion of an empty array.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$root/.venv

fail() {
  printf '%s\n' "$@" >&2
  exit 2
}

choose_installer() {
  case ${TRAJLAB_INSTALLER:-} in
    "") if command -v uv >/dev/null; then echo uv; else echo pip; fi ;;
    uv) if command -v uv >/dev/null; then echo uv; else fail "TRAJLAB_INSTALLER is uv, which is not on the path."; fi ;;
    pip) echo pip ;;
    *) fail "TRAJLAB_INSTALLER must be uv or pip, and not '$TRAJLAB_INSTALLER'." ;;
  esac
}

# Print the path of the first Python that is new enough. It is a path because uv reads `python3` as a version.
find_python() {
  local candidate candidates=(python3 python3.14 python3.13 python3.12 python3.11 python)
  [[ -z ${PYTHON:-} ]] || candidates=("$PYTHON")
  for candidate in "${candidates[@]}"; do
    if "$candidate" -c 'import sys; sys.exit(1) if sys.version_info < (3, 11) else print(sys.executable)' 2>/dev/null; then
      return
    fi
  done
  return 1
}

make_venv() {
  local installer=$1 python
  if ! python=$(find_python); then
    [[ $installer == uv && -z ${PYTHON:-} ]] || fail "trajlab needs Python 3.11 or newer: install one, or name it in \$PYTHON."
    python=3.13 # uv fetches a Python that it is asked for. This is the newest with wheels on every supported platform.
  fi
  # What is cleared is a .venv whose Python has gone, with stamps that no longer hold.
  if [[ $installer == uv ]]; then
    uv venv --quiet --no-project --clear --python "$python" "$venv"
  else
    "$python" -m venv --clear --without-pip "$venv"
  fi
}

# Without a pip of its own, `pip install` in the activated .venv would install into some other Python.
add_pip() {
  local installer=$1
  if [[ $installer == uv ]]; then
    install_with uv pip
  else
    "$venv/bin/python" -m ensurepip --default-pip >/dev/null
  fi
}

install_with() {
  local installer=$1 options=(--quiet)
  shift
  if [[ $installer == pip ]]; then
    "$venv/bin/python" -m pip install "${options[@]}" "$@"
    return
  fi
  # uv leaves compiling to the first import. Where Python may not keep the result, every run would compile again.
  [[ -z ${PYTHONDONTWRITEBYTECODE:-} ]] || options+=(--compile-bytecode)
  uv pip install "${options[@]}" --python "$venv/bin/python" "$@"
}

# torch always comes through pip, because uv ignores the settings by which a machine tells pip which build to take.
# Both installers then keep the torch that they find.
install_torch() {
  if ! "$venv/bin/python" -m pip show torch >/dev/null 2>&1; then
    install_with pip "$(grep ^torch "$root/requirements.txt")"
  fi
}

install_parts() {
  local installer=$1 extras=$2
  [[ -x $venv/bin/python ]] || make_venv "$installer" || fail "Could not make $venv. The reason is above."
  [[ -x $venv/bin/pip ]] || add_pip "$installer" ||
    fail "Could not add pip to $venv. The reason is above. On Debian and Ubuntu, install python3-venv or uv."
  if [[ ,$extras, == *,harness,* ]]; then
    install_torch || fail "Could not install torch. The reason is above, and docs/install.md lists the platforms that have it."
  fi
  # The newest google-re2 has no wheel for older Macs, and builds only against C++ libraries that they lack.
  (cd "$root" && install_with "$installer" --only-binary=google-re2 -e ".${extras:+[$extras]}") ||
    fail "Could not install trajlab's packages with $installer. The reason is above. Run the command again to retry." \
      "docs/install.md says how to choose another Python or installer."
}

# There is a stamp for each extra, so the installer runs again only if the requirements changed or the checkout moved.
is_installed() {
  local state=$1 part
  shift
  [[ -x $venv/bin/python && -x $venv/bin/pip ]] || return 1
  for part in "$@"; do
    [[ -f $venv/.installed-$part && $(<"$venv/.installed-$part") == "$state" ]] || return 1
  done
}

prepare() {
  local installer extras part state
  state="$root $(cksum <"$root/pyproject.toml")"
  if is_installed "$state" core "$@"; then
    return
  fi
  installer=$(choose_installer) || exit 2
  extras=$(IFS=, && echo "$*")
  echo "Installing into $venv with $installer (once) ..." >&2
  install_parts "$installer" "$extras" >&2
  for part in core "$@"; do echo "$state" >"$venv/.installed-$part"; done
}
