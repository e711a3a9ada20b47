forget:
  _target_: runner.losses.refusal.Refusal
  data: forget
  weight: 1.0
retain:
  _target_: runner.losses.likelihood.CrossEntropy
  data: retain
  weight: 1.0
