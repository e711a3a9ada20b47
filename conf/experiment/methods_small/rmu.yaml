# @package _global_
# RMU trains few weights, so it needs a higher rate than the other methods.
defaults:
  - /experiment/methods_small
  - override /method: rmu/pythia_70m

unlearn: {lr: 5e-4}
