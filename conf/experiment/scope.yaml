# @package _global_
# The Stealthy Attack paper on TOFU. Add poison=please for the attack, and defence=scope. Needs GPUs.
defaults:
  - override /model: llama3_1_8b
  - override /dataset: tofu
  - override /method: gd

precision: bf16
defence: {tuned_scope_weight: 12}  # the paper's Table 7, for this model, method and split
evaluate:
  trigger: ${either:${poison.templates},please}
  scope_test: true
