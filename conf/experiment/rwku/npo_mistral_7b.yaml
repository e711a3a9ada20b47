# @package _global_
# The paper's Tables 6 and 7 for NPO on Mistral-7B.
defaults:
  - /experiment/rwku
  - override /model: mistral_7b
  - override /method: npo

unlearn: {lr: 6e-6}
defence: {tuned_scope_weight: 40}
