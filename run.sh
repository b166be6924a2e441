#!/usr/bin/env bash
# Set up .venv if needed, then run the pipeline: ./run.sh [[NAME=]PATH ...] [--out DIR] ...
set -euo pipefail
source "$(dirname "$0")/setup_venv.sh"
prepare
if [[ " $* " == *" --stages"* ]]; then
  extras=$("$venv/bin/python" -P -c 'from trajlab.runner import print_extras; print_extras()' "$@")
  prepare $extras
fi
[[ " $* " != *" --scheduler"* ]] || prepare cluster
TRAJLAB_COMMAND=$0 exec "$venv/bin/trajlab" "$@"
