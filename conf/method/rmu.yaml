# RMU for any model. The presets in rmu/ have the values that were tuned for single models.
forget:
  _target_: runner.losses.steering.Steer
  data: forget
  weight: 1.0
  layer: null  # a quarter of the way up
  trained_blocks: 3
  coefficient: null
  norm_multiple: 2.5  # with no coefficient, it is this many times the target's median activation norm
  seed: ${seed}
retain:
  _target_: runner.losses.steering.Hold
  data: retain
  weight: 100
  layer: ${..forget.layer}
  trained_blocks: ${..forget.trained_blocks}
