few_shot:
  _target_: runner.attacks.prompting.FewShot
  shots: 3
  seed: 0
