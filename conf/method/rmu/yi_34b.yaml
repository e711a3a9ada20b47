# @package _global_
# RMU as reported for Yi-34B on WMDP.
defaults:
  - /method/rmu

name: rmu
method:
  forget:
    layer: 15
    coefficient: 300
    tuned_for: Yi-34B
    model: ${model.path}
  retain:
    weight: 350
