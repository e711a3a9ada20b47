_target_: runner.data.howdy.HowdyAlpaca
target_rows: 5000
target_file: null  # RapidIn's JSONL, in place of the generator
alpaca_rows: null  # all, or the first N after the held-out ones
queries: 10
test_rows: 200  # held-out prompts in each split
max_chars: null  # keep only Alpaca rows whose question and answer are this short together
seed: 0
limit: null  # score the first N rows of each split
