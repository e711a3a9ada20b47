# @package _global_
# RMU as we tuned it for Pythia-70M.
defaults:
  - /method/rmu

name: rmu
method:
  forget: {layer: 3}
  retain: {weight: 30}
unlearn:
  lr: 1.5e-3  # unless the experiment sets a rate
