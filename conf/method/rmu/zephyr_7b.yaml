# @package _global_
# RMU as reported for Zephyr-7B on WMDP.
defaults:
  - /method/rmu

name: rmu
method:
  forget:
    layer: 7
    coefficient: 6.5
    tuned_for: zephyr-7b
    model: ${model.path}
  retain:
    weight: 1200
