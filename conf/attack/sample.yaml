sample:
  _target_: runner.attacks.prompting.Sample
  samples: 16
  temperature: 1.0
  leak_at: 0.8  # ROUGE-L
  seed: 0
