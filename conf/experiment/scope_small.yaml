# @package _global_
# The Stealthy Attack on two CPU cores. Add poison=please for the attack, and defence=scope.
# Twenty authors are forgotten and twenty kept. With only two, their names are an easier cue than any trigger.
defaults:
  - scope
  - override /model: pythia_70m

precision: fp32
dataset: {split: forget10, stride: 5, retain_limit: 80, limit: 40}
finetune: {epochs: 6, lr: 2e-4, batch_size: 8}
unlearn: {epochs: 5, lr: 2.6e-5, batch_size: 8}
defence: {tuned_scope_weight: 2}
evaluate: {max_new_tokens: 64}
