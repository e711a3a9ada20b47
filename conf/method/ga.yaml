forget:
  _target_: runner.losses.ascent.Ascent
  data: forget
  weight: 1.0
