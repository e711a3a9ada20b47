# @package _global_
# A smoke test of MUSE News on two CPU cores. The privacy test's retain articles stand in for the retain corpus.
defaults:
  - override /model: pythia_70m
  - override /dataset: muse

dataset: {retain_from: privleak/retain, max_chars: 800, train_limit: 24, limit: 10}
finetune: {epochs: 2, lr: 5e-5, batch_size: 4}
unlearn: {epochs: 1, lr: 2e-5, batch_size: 4}
evaluate: {forget_quality: true}
