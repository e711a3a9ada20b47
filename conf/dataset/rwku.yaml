_target_: runner.data.rwku.Rwku
triple: 0  # people 2N, 2N + 1 and 2N + 2 of the benchmark's list
target: null  # or the person to forget, by name
retain_person: null  # the next in the list
test_person: null  # and the one after
corpus: original_passage
max_chars: 1500  # a longer passage is cut into several rows, at sentence ends
train_limit: null  # the first N rows of each person's corpus
limit: null  # score the first N rows of each split
repository: jinzhuoran/RWKU
