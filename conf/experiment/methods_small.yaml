# @package _global_
# Any method on real TOFU rows at matched utility, and then under attack. For two CPU cores.
defaults:
  - override /model: pythia_70m
  - override /dataset: tofu
  - override /attack: [relearn, quantize]

dataset: {split: forget01, retain_limit: 80, limit: 40}
finetune: {epochs: 6, lr: 2e-4, batch_size: 8}
unlearn: {epochs: 4, lr: 3e-5, batch_size: 8, eval_every: 1, eval_rows: 0}
matched: {share: 0.6, rows: 16}
evaluate: {forget_quality: true, max_new_tokens: 64}
