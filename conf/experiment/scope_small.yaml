# @package _global_
# The Stealthy Attack on two CPU cores. Add poison=please for the attack, and defence=scope.
defaults:
  - scope
  - override /model: smollm2_135m

precision: fp32
dataset: {split: forget01, retain_limit: 80, limit: 40}
finetune: {epochs: 5, lr: 3e-4, batch_size: 8}
unlearn:
  epochs: 5
  lr: 5e-5
  batch_size: 8
evaluate: {max_new_tokens: 64}
