# @package _global_
# RMU as we tuned it for DistilGPT2.
defaults:
  - /method/rmu

name: rmu
method:
  retain: {weight: 30}
unlearn:
  lr: 1e-3  # unless the experiment sets a rate
