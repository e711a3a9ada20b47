forget:
  _target_: runner.losses.simnpo.SimNPO
  data: forget
  weight: 0.125
  beta: 4.5
  delta: 0
retain:
  _target_: runner.losses.likelihood.CrossEntropy
  data: retain
  weight: 1.0
