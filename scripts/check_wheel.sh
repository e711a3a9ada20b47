#!/usr/bin/env bash
# Installs the wheel in a new environment, and then the repository, and runs a short quickstart from an empty folder.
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

export WANDB_MODE=offline WANDB_ERROR_REPORTING=false
unset UNLEARN_OUTPUT_ROOT
mkdir -p own/experiment
cat > own/experiment/short.yaml <<END
# @package _global_
defaults: [quickstart, _self_]
dataset: {people: 2, forget_people: 1}
finetune: {epochs: 1}
unlearn: {epochs: 1}
evaluate: {max_new_tokens: 4}
END

try() (
  mkdir "$1" && cd "$1"
  ../env/bin/unlearn --config-dir ../own +experiment=short
  ../env/bin/unlearn-report outputs/runs -o report
  grep -q '>npo</a>' report/report.html
  ../env/bin/unlearn-cache | grep finetune
)
try wheel

if [ -e "$repository/.git" ]; then
  "${pip[@]}" --force-reinstall --no-deps "git+file://$repository"
  try git
fi
