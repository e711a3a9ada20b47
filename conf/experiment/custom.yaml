# @package _global_
# Your own model and files. The model is the target as it is.
defaults:
  - override /dataset: files

finetune: {epochs: 0}
