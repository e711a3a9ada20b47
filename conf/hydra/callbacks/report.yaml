# @package hydra.callbacks
report:
  _target_: runner.after_sweep.ReportAfterSweep
