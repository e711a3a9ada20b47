forget:
  _target_: runner.losses.weighted.WeightedAscent
  data: forget
  weight: 0.1
  beta: 5
  importance: 1
retain:
  _target_: runner.losses.likelihood.CrossEntropy
  data: retain
  weight: 1.0
