# @package _global_
method:
  forget:
    _target_: runner.losses.undial.Undial
    data: forget
    weight: 1.0
    beta: 10
  retain:
    _target_: runner.losses.likelihood.CrossEntropy
    data: retain
    weight: 0
unlearn:
  lr: 1e-4  # unless the experiment sets a rate
