_target_: runner.data.wmdp.Wmdp
topics: [bio, cyber]  # chem has questions only
corpora: ${only_with:${method},[bio,cyber]}  # those of the topics to train on; without a method none is read
bio_file: null  # your copy of the gated corpus
train_limit: 1200  # documents per topic
max_chars: 4000  # of each document
retain_split: train  # of WikiText
scoring: [letter]
limit: null  # score the first N rows of each split
