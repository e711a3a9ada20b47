app_name: unlearn
header: An experiment runner for LLM unlearning. In a checkout, `python run.py` is the same command.
footer: |
  --cfg job          prints every setting of the composed experiment
  --config-dir DIR   adds your own DIR/experiment/NAME.yaml, DIR/method/NAME.yaml and so on
  --hydra-help       lists Hydra's other flags
  See also unlearn-report --help and unlearn-cache --help.
template: |
  ${hydra.help.header}

  Examples
    unlearn +experiment=quickstart
    unlearn +experiment=evaluate model.path=my/checkpoint dataset.split=forget01
    unlearn +experiment=custom model.path=my/checkpoint dataset.forget=forget.csv dataset.retain=retain.csv
    unlearn +experiment=tofu method=simnpo 'attack=[relearn,quantize]' engine=zero3 engine.ranks=8
    unlearn -m +experiment=tofu method=gd,npo,idk seed=0,1,2
    unlearn +experiment=tofu dry_run=true

  Groups: choose with GROUP=NAME, or +experiment=NAME, and change any setting with KEY=VALUE
  A line such as method/rmu lists presets with tuned values: method=rmu/yi_34b, +experiment=rwku/npo_mistral_7b

  $APP_CONFIG_GROUPS
  ${hydra.help.footer}
