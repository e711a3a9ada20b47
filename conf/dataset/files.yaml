_target_: runner.data.files.Files
# Either forget, with or without retain, or corpus and queries. See docs/own-data.md.
forget: null
retain: null
corpus: null
queries: null  # prompts with their unwanted outputs
limit: null  # score the first N rows of each split
