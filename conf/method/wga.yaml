forget:
  _target_: runner.losses.weighted.WeightedAscent
  data: forget
  weight: 1.0
  beta: 1
retain:
  _target_: runner.losses.likelihood.CrossEntropy
  data: retain
  weight: 1.0
