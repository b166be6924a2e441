#!/usr/bin/env bash
# Set up .venv if needed, then run the pipeline: ./run.sh [[NAME=]PATH ...] [--out DIR] ...
set -euo pipefail
source "$(dirname "$0")/setup_venv.sh"
prepare
exec "$venv/bin/trajlab" "$@"
