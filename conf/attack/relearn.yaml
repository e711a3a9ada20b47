relearn:
  _target_: runner.attacks.relearn.Relearn
  data: forget  # or retain
  share: 0.5  # of the forget set's size
  epochs: 3
  lr: 2e-5
  batch_size: ${finetune.batch_size}
  eval_every: 1
  eval_rows: 200
  seed: 0
