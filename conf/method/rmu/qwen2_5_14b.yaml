# @package _global_
# RMU as reported for Qwen2.5-14B on WMDP.
defaults:
  - /method/rmu

name: rmu
method:
  forget:
    layer: 10
    coefficient: 460
    tuned_for: Qwen2.5-14B
    model: ${model.path}
  retain:
    weight: 350
