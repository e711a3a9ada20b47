forget:
  _target_: runner.losses.npo.NPO
  data: forget
  weight: 1.0
  beta: 0.1
retain:
  _target_: runner.losses.likelihood.CrossEntropy
  data: retain
  # The 2 is reported for that model on WMDP.
  weight: ${pick:${hydra:runtime.choices.dataset}/${hydra:runtime.choices.model},{wmdp/llama3_1_8b:2.0,*:1.0}}
