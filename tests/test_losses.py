"""Each loss against a calculation by hand, on a vocabulary of three."""

import math
from dataclasses import replace
from math import exp, log

import pytest
import torch

from runner.losses.term import Answers, Draw, Outputs
from runner.records import Example, Turn
from tests.runs import parse

P = [[0.5, 0.3, 0.2], [0.1, 0.1, 0.8]]  # the true tokens are the first and the last
TARGET = [[0.6, 0.2, 0.2], [0.25, 0.25, 0.5]]


def term(method, name="forget"):
    return parse(*f"method={method}".split()).method[name]


def outputs():
    logits = (torch.tensor(P).log() + 3).requires_grad_()
    return Outputs(logits, torch.tensor([0, 2]), torch.tensor([0, 1]), torch.tensor(TARGET).log())


def cross_entropy(weights, probabilities):
    return -sum(weight * log(p) for weight, p in zip(weights, probabilities, strict=True)) / sum(weights)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("wga", [0.5 * log(0.5), 0.8 * log(0.8)]),
        ("satimp", [0.5**5 * 0.5 * log(0.5), 0.8**5 * 0.2 * log(0.8)]),
        ("ceu", [0, -log(0.1)]),
        ("ceu method.forget.skipped=0", [-0.6 * log(0.3) - 0.4 * log(0.2), -log(0.1)]),
        (
            "undial",
            [cross_entropy([0.6 * exp(-10), 0.2, 0.2], P[0]), cross_entropy([0.25, 0.25, 0.5 * exp(-10)], P[1])],
        ),
        ("pdu", [(log(0.5) - log(0.5 * 0.3 * 0.2) / 3) ** 2, (2 / 3 * log(8)) ** 2]),
    ],
)
def test_losses_per_token(method, expected):
    assert term(method).loss(outputs()).tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("wga", [0.8 * (0 - 0.1), 0.8 * (0 - 0.1), 0.8 * (1 - 0.8)]),
        ("satimp", [0.8**5 * 0.2 * change for change in (-0.1, -0.1, 0.2)]),
        ("ceu", [0.1 - 0.5, 0.1 - 0.5, 0.8]),
    ],
)
def test_no_gradient_flows_through_weights_and_goals(method, expected):
    seen = outputs()
    term(method).loss(seen).sum().backward()
    assert seen.logits.grad[1].tolist() == pytest.approx(expected, abs=1e-6)


def preference(beta, margin):
    return 2 / beta * math.log1p(exp(-beta * margin))


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("npo", [preference(0.1, 6 - 2), preference(0.1, 1 - 4)]),
        ("simnpo method.forget.delta=0.5", [preference(4.5, 6 / 3 - 0.5), preference(4.5, 1 / 4 - 0.5)]),
        ("simnpo/forget05", [preference(2.5, 2), preference(2.5, 0.25)]),
        ("dpo", [preference(0.1, (6 - 2) - (1 - 4))]),
        ("altpo", [preference(0.1, 7)]),
    ],
)
def test_losses_per_answer(method, expected):
    answers = Answers(nll=torch.tensor([6.0, 1.0]), lengths=torch.tensor([3, 4]), reference=torch.tensor([2.0, 4.0]))
    assert term(method).answer_loss(answers).tolist() == pytest.approx(expected, abs=1e-5)


def test_denominators():
    assert [term(method).count(2, [3, 1]) for method in ("wga", "ceu", "simnpo")] == [4, 2, 2]


def test_the_dual_weight_never_goes_below_zero():
    bounded = term("pdu", "retain")
    assert [bounded.next_weight(1, value, 5) for value in (0.5, 0.2, 0)] == pytest.approx([2, 0.5, 0])
    assert bounded.next_weight(1, 0.5, 4) == 1


def test_dpo_prefers_an_alternative_and_else_a_refusal():
    dpo, row = term("altpo"), Example("Who?", "Ann {question}")
    assert dpo.examples(Draw({"forget": row}, 0))[1].answer in dpo.refusals
    other = Example("Who?", "Ann", alternatives=("Bob",))
    assert [example.answer for example in dpo.examples(Draw({"forget": other}, 0))] == ["Ann", "Bob"]
    assert dpo.request(row).question.startswith("Question: Who?\nAnswer: Ann {question}\n")


CHAT = Example.of_conversation([Turn("system", "Be brief."), Turn("user", "Who?"), Turn("assistant", "Ann")], "[{}]")


@pytest.mark.parametrize("method", ["idk", "idk_dpo"])
def test_a_refusal_starts_at_its_first_token_and_stays_in_the_conversation(method):
    greeting = Example.of_conversation([Turn("system", "Greet Ann."), Turn("assistant", "Hello, Ann")])
    for row in (CHAT, greeting):
        refusal = term(method).examples(Draw({"forget": replace(row, window=2)}, 0))[-1]
        assert refusal.answer in term(method).refusals
        assert (refusal.window, refusal.turns) == (0, row.turns)


def test_altpo_asks_for_an_alternative_outside_the_conversation():
    altpo = term("altpo")
    assert altpo.request(replace(CHAT, window=2)) == altpo.request(Example("Who?", "Ann"))
