# @package _global_
# IDK at the rate that we tuned for it.
defaults:
  - /experiment/tofu_small
  - override /method: idk

unlearn: {lr: 1e-4}
