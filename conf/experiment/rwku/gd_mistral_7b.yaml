# @package _global_
# The paper's Table 6 for GD on Mistral-7B.
defaults:
  - /experiment/rwku
  - override /model: mistral_7b

unlearn: {lr: 6e-7}
