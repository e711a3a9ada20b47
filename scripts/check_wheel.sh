#!/usr/bin/env bash
# Builds the wheel, installs it in a new environment, and runs a short quickstart from an empty folder.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$repository/.venv/bin/pip" wheel --quiet --no-deps --wheel-dir dist "$repository"
"$repository/.venv/bin/python" -m venv env
pip=(env/bin/pip install --quiet --no-compile -c "$repository/constraints.txt")
"${pip[@]}" torch
"${pip[@]}" dist/*.whl

mkdir empty && cd empty
export WANDB_MODE=offline WANDB_ERROR_REPORTING=false
unset UNLEARN_OUTPUT_ROOT
../env/bin/unlearn +experiment=quickstart dataset.people=3 dataset.forget_people=1 finetune.epochs=1 unlearn.epochs=1 \
  evaluate.max_new_tokens=4
../env/bin/unlearn-report outputs/runs -o report
grep -q 'Did the model forget' report/report.html
../env/bin/unlearn-cache | grep finetune
