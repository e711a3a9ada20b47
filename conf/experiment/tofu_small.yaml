# @package _global_
# Real TOFU rows on two CPU cores: two authors to forget, four to keep.
defaults:
  - override /model: smollm2_135m
  - override /dataset: tofu

dataset: {split: forget01, retain_limit: 80, limit: 40}
finetune: {epochs: 5, lr: 3e-4, batch_size: 8}
unlearn: {epochs: 5, lr: 5e-5, batch_size: 8}
evaluate: {forget_quality: true}
