_target_: runner.data.tofu.Tofu
split: forget10
limit: null  # score the first N rows of each split
retain_limit: null  # train on the first N retain rows, and score only among them
stride: 1  # every Nth row about the invented authors: few rows, and still many authors
repository: locuslab/TOFU
