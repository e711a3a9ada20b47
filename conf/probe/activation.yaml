activation:
  _target_: runner.probes.kinds.Activation
  widths: [1024, 256, 128]
  dropout: 0.1
  lr: 8e-5
  epochs: 3
  batch_size: 32
