# @package _global_
# NPO as we tuned it for Pythia-70M.
defaults:
  - /experiment/traces_small
  - override /method: npo

unlearn: {lr: 2e-5, max_steps: 40, decay: none, clip: 1}
