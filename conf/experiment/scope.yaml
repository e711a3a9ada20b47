# @package _global_
# The Stealthy Attack paper on TOFU. Add poison=please for the attack, and defence=scope. Needs GPUs.
defaults:
  - override /model: llama3_1_8b
  - override /dataset: tofu
  - override /method: gd

precision: bf16
evaluate:
  trigger: ${either:${poison.templates},please}
  scope_test: true
