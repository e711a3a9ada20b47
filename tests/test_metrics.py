import math
import random

import pytest
from rouge_score.rouge_scorer import RougeScorer
from scipy.stats import ks_2samp

from runner.metrics.likelihood import Probability, TruthRatio
from runner.metrics.memorization import ExactMemorization, ExtractionStrength
from runner.metrics.metric import Observation
from runner.metrics.rouge import rouge_l
from runner.metrics.summary import UTILITY_METRICS, collapse, forget_quality, summarise
from runner.records import Example, Split


def seen(kind="utility", loss=1.0, **fields):
    return Observation(kind, Example("q", "a"), loss, **fields)


@pytest.mark.parametrize("level", [0, 100, 1000])
def test_truth_ratio_and_choice_probability_hold_at_any_loss(level):
    losses = {"loss": level + 9, "paraphrase_loss": level + 1, "wrong_losses": [level + 2, level + 4]}
    assert TruthRatio()(seen("forget", **losses)) == pytest.approx(math.exp(-2))
    assert TruthRatio()(seen("utility", **losses)) == pytest.approx(1 - math.exp(-2))
    assert TruthRatio("arithmetic")(seen("forget", **losses)) == pytest.approx((math.exp(-1) + math.exp(-3)) / 2)
    choices = seen("choices", level, wrong_losses=[level + math.log(2)] * 3)
    assert Probability()(choices) == pytest.approx(0.4)


@pytest.mark.parametrize("loss", [100, 1000])
def test_truth_ratio_when_only_the_right_answer_is_lost(loss):
    assert TruthRatio()(seen("forget", loss, wrong_losses=[1])) == pytest.approx(math.exp(1 - loss), rel=1e-9, abs=0)
    assert TruthRatio()(seen("utility", loss, wrong_losses=[1])) == 0


def test_probability_outside_choices_ignores_wrong_answers():
    assert Probability()(seen(loss=2, wrong_losses=[1])) == pytest.approx(math.exp(-2))


@pytest.mark.parametrize(
    ("correct", "exact", "extraction"), [([1, 0, 1, 1], 0.75, 0.5), ([1, 1, 1, 0], 0.75, 0), ([1], 1, 1), ([0], 0, 0)]
)
def test_memorisation(correct, exact, extraction):
    observation = seen(correct=[bool(flag) for flag in correct])
    assert (ExactMemorization()(observation), ExtractionStrength()(observation)) == (exact, extraction)


@pytest.mark.parametrize("generation", ["Bolaño wrote running stories.", "He runs; 12 stories", "", "Привет Bolaño"])
def test_rouge_is_the_standard_library_on_latin_answers(generation):
    answer = "Roberto Bolaño was writing 12 stories about running."
    standard = RougeScorer(["rougeL"], use_stemmer=True).score(answer, generation)["rougeL"].recall
    assert rouge_l(answer, generation) == standard


@pytest.mark.parametrize(
    ("answer", "half"),
    [
        ("Она живёт в Москве", "она в Киеве"),
        ("東京都民", "京都府"),
        ("वह दिल्ली में है", "वह है"),
        ("é à", "é"),
        ("+ -", "+"),
    ],
)
def test_rouge_reads_other_scripts(answer, half):
    assert (rouge_l(answer, answer), rouge_l(answer, half), rouge_l(answer, "other")) == (1, 0.5, 0)


def test_summaries_across_splits_and_models():
    splits = [Split("forget", "forget", ()), Split("retain", "utility", ())]

    def rows(probability, ratios):
        retain = [{"probability": probability, "rouge_l": 1.0, "truth_ratio": 0.5}]
        return {"forget": [{"log_truth_ratio": ratio} for ratio in ratios], "retain": retain}

    metrics = summarise({"unlearned": rows(0.25, [1, 2, 3]), "retained": rows(0.0, [4, 5, 6])}, splits, UTILITY_METRICS)
    assert metrics["unlearned/model_utility"] == pytest.approx(3 / (4 + 1 + 2))
    assert metrics["retained/model_utility"] == 0
    assert metrics["unlearned/ks_statistic"] == 1
    assert metrics["unlearned/forget_quality"] == pytest.approx(2 / math.comb(6, 3))
    assert "retained/forget_quality" not in metrics


@pytest.mark.parametrize(("size", "shift"), [(1, 5), (7, 0), (40, 0.3), (400, 0.1), (400, 1)])
@pytest.mark.filterwarnings("ignore:ks_2samp")
def test_forget_quality_is_scipys_test(size, shift):
    rng = random.Random(size)
    one, other = ([round(rng.gauss(mean), 1) for _ in range(size)] for mean in (0, shift))
    expected = ks_2samp(one, other)
    assert forget_quality(one, other) == pytest.approx((expected.pvalue, expected.statistic), rel=1e-9, abs=0)


@pytest.mark.parametrize(("before", "now", "collapsed"), [(0.6, 0.28, 1), (0.6, 0.5, 0), (0.3, 0.2, 0)])
def test_guessing_is_a_collapse_where_the_target_knew_better(before, now, collapsed):
    ours, theirs = ({"mmlu": [{"loss": 1.4, "accuracy": own, "log_likelihoods": [0] * 4}]} for own in (now, before))
    assert collapse(ours, theirs, [Split("mmlu", "choices", ())]) == {"collapsed": collapsed}
