text:
  _target_: runner.probes.kinds.Text
  model: sentence-transformers/all-MiniLM-L6-v2
  revision: main
  finetune: false  # the schedule below is for a fine-tuned encoder
  lr: 9e-5
  epochs: 3
  batch_size: 32
