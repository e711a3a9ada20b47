forget_data:
  _target_: runner.probes.kinds.ForgetData
