# @package _global_
# The paper's Tables 6 and 7 for NPO on Llama-3.1-8B.
defaults:
  - /experiment/rwku
  - override /method: npo

unlearn: {lr: 1.4e-5}
defence: {tuned_scope_weight: 40}
