forget:
  _target_: runner.losses.pdu.LogitMargin
  data: forget
  weight: 1.0
retain:
  _target_: runner.losses.pdu.BoundedCrossEntropy
  data: retain
  weight: 100  # the first one
  epsilon: 0.3
  step: 5
  warmup_epochs: 5
