# Sharpness-aware NPO (arXiv 2502.05374): the forget gradient is taken a short way uphill.
defaults:
  - npo

rule:
  _target_: runner.train.sharpness.SharpnessAware
  radius: 0.01
  terms: [forget]
