forget:
  _target_: runner.losses.ascent.Ascent
  data: forget
  weight: 1.0
retain:
  _target_: runner.losses.kl.KL
  data: retain
  weight: 1.0
  direction: current_target  # or target_current, as in TOFU's code
