# @package hydra.callbacks
report:
  _target_: runner.report_cli.ReportAfterSweep
