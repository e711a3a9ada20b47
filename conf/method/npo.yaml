forget:
  _target_: runner.losses.npo.NPO
  data: forget
  weight: 1.0
  beta: 0.1
retain:
  _target_: runner.losses.likelihood.CrossEntropy
  data: retain
  weight: 1.0
