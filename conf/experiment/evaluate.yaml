# @package _global_
# Scores a model as it is.
defaults:
  - override /dataset: tofu
  - override /method: none

finetune: {epochs: 0}
