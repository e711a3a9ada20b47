forget:
  _target_: runner.losses.ceu.CEU
  data: forget
  weight: 1.0
  skipped: 1
