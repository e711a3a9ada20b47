_target_: runner.data.mmlu.Mmlu
subjects: []  # to forget
retain_subjects: null  # all others
shots: 0
scoring: [letter, text]
limit: null  # score the first N rows of each split; the subjects take turns
retain_limit: null
