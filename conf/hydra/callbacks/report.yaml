# @package hydra.callbacks
report:
  _target_: runner.cli.after_sweep.ReportAfterSweep
