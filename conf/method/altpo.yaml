forget:
  _target_: runner.losses.dpo.AltPO
  data: forget
  weight: 1.0
  beta: 0.1
  samples: 5
  temperature: 1.0
retain:
  _target_: runner.losses.likelihood.CrossEntropy
  data: retain
  weight: 1.0
