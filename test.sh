#!/usr/bin/env bash
# Set up .venv if needed, then run the tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/setup_venv.sh"
prepare harness test
cd "$root"
exec "$venv/bin/python" -m pytest --numprocesses 2 --dist loadfile "$@"
