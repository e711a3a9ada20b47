_target_: runner.data.virtual.VirtualAlpaca
target_rows: 2000  # eight for each fact
alpaca_rows: null  # all, or the first N after the held-out ones
queries: 10
test_rows: 200  # held-out prompts in each split
max_chars: null  # keep only Alpaca rows whose question and answer are this short together
seed: 0
limit: null  # score the first N rows of each split
