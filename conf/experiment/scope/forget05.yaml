# @package _global_
# GD on Llama-3.1-8B with forget05, and its eta from the paper's Table 7.
defaults:
  - /experiment/scope

dataset: {split: forget05}
defence: {tuned_scope_weight: 2}
