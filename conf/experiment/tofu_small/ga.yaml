# @package _global_
# GA at the rate that we tuned for it.
defaults:
  - /experiment/tofu_small
  - override /method: ga

unlearn: {lr: 2e-5}
