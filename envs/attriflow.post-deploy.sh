#!/usr/bin/env bash
set -euo pipefail
# Snakemake runs a copy of this script, so the workflow passes the lock file's place in the environment.
python -m pip install --quiet --no-deps -r "${ATTRIFLOW_LOCK:-$(dirname "$0")/requirements.lock}"
