version: 1
disable_existing_loggers: false
formatters:
  plain: {format: "%(message)s"}
handlers:
  console: {class: logging.StreamHandler, formatter: plain, stream: "ext://sys.stderr"}
root: {level: WARNING, handlers: [console]}
loggers:
  runner: {level: INFO}
  hydra.utils: {level: CRITICAL}  # it logs the import errors that are then reported in one line
