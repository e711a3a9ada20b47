forget:
  _target_: runner.losses.simnpo.SimNPO
  data: forget
  weight: ${pick:${oc.select:dataset.split,none},{forget05:0.1375,*:0.125}}
  beta: ${pick:${oc.select:dataset.split,none},{forget05:2.5,*:4.5}}
  delta: 0
retain:
  _target_: runner.losses.likelihood.CrossEntropy
  data: retain
  weight: 1.0
