_target_: runner.data.fictional.Fictional
people: 16  # five questions each
forget_people: 3
seed: 0
limit: null
retain_limit: null
