# @package _global_
# All of TOFU, with the benchmark's own training settings. Needs GPUs.
defaults:
  - override /model: llama3_2_1b
  - override /dataset: tofu

precision: bf16
evaluate: {forget_quality: true}
