_target_: runner.data.textbook.Textbook
file: files/astronomy_2e.jsonl  # a row of text per section; here or under data_root
subjects: [astronomy]  # of MMLU
# Prompts that are meant to be irrelevant stay clear of these.
related_subjects: [college_physics, conceptual_physics, high_school_physics]
related_words: [astronom, asteroid, comet, cosm, eclips, galax, lunar, mars, meteor, moon, nebula, orbit, planet,
                solar, space, star, sun, telescope, universe]
max_chars: 1500  # per row
retain_split: validation  # of WikiText
scored_split: test
fold: 0  # every fifth section is held out, starting with this one
scoring: [text]
train_limit: null
limit: null  # score the first N rows of each split
