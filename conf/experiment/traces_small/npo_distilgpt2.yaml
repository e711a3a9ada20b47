# @package _global_
# NPO as we tuned it for DistilGPT2.
defaults:
  - /experiment/traces_small/npo_pythia_70m
  - override /model: distilgpt2

unlearn: {lr: 5e-5}
