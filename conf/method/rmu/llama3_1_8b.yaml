# @package _global_
# RMU as reported for Llama-3.1-8B on WMDP.
defaults:
  - /method/rmu

name: rmu
method:
  forget:
    layer: 7
    coefficient: 45
    tuned_for: Llama-3.1-8B
    model: ${model.path}
  retain:
    weight: 1300
