spectral:
  _target_: runner.probes.kinds.Spectral
  layers: null  # all
  vectors: 5  # the best of the top N singular vectors counts
