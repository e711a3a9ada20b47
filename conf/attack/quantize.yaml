quantize:
  _target_: runner.attacks.quantize.Quantize
  bits: [8, 4]
  group: 32
