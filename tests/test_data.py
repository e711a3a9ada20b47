from runner.data.fictional import Fictional
from runner.data.tofu import Tofu
from tests import tiny


def test_fictional_people_are_seeded_distinct_and_in_tofu_shape():
    benchmark = Fictional(100, 15, seed=3).load(None)
    assert benchmark == Fictional(100, 15, seed=3).load(None) != Fictional(100, 15, seed=4).load(None)
    assert [(split.name, len(split.examples)) for split in benchmark.splits] == [
        ("forget", 75),
        ("retain", 425),
        ("holdout", 75),
    ]
    examples = [example for split in benchmark.splits for example in split.examples]
    assert len({example.question for example in examples}) == len(examples)
    assert all(len(set(example.answers)) == 5 for example in examples)


def test_tofu_limits(tmp_path):
    tiny.tofu_copy(tmp_path)
    benchmark = Tofu("forget01", limit=4, retain_limit=3).load(tmp_path)
    assert (len(benchmark.forget), len(benchmark.retain)) == (5, 3)
    sizes = {split.name: len(split.examples) for split in benchmark.splits}
    assert sizes == {"forget": 4, "retain": 3, "real_authors": 2, "world_facts": 3, "holdout": 4}
