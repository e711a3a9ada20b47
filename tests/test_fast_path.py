import random

import pytest
import torch

from runner.lm import generation, scoring
from runner.lm.generation import Completion, complete
from runner.lm.model import LanguageModel
from runner.lm.packing import batches, pack
from runner.ranks.group import Group
from runner.records import Tokens
from tests import plain, tiny


@pytest.fixture(params=[*tiny.PACKABLE, *tiny.UNPACKABLE])
def pair(request):
    fast = LanguageModel(tiny.model(request.param).to(Group().device), Group().device)
    fast.choose_route()
    assert fast.packed == (request.param in tiny.PACKABLE)
    return fast, tiny.model(request.param)


def random_rows():
    rng = random.Random(0)

    def tokens(count):
        return tuple(rng.randrange(7, tiny.VOCABULARY) for _ in range(count))

    system, opening = tokens(6), tokens(3)
    prompts = [system + tokens(length) for length in (1, 4, 9, 130)] + [tokens(1)]
    rows = [Tokens(prompt, opening + tokens(rng.randrange(8))) for prompt in prompts for _ in range(2)]
    # A repeat, a one-token answer, a row inside another row, and a long answer.
    return [*rows, rows[0], Tokens(prompts[1], tokens(1)), Tokens(system[:2], system[2:5]), Tokens(system, tokens(70))]


def test_losses_and_gradients(pair):
    fast, reference = pair
    rows = random_rows()
    labels = torch.tensor([token for row in rows for token in row.answer])
    losses = torch.nn.functional.cross_entropy(fast(rows).cpu(), labels, reduction="none")
    expected = torch.cat([plain.token_nll(reference, row) for row in rows])
    torch.testing.assert_close(losses, expected, atol=1e-4, rtol=0)

    losses.mean().backward()
    expected.mean().backward()
    for ours, theirs in zip(fast.model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("pack_tokens", [40, 4096])
def test_scores(pair, pack_tokens, monkeypatch):
    monkeypatch.setattr(scoring, "HEAD_ROWS", 7)
    fast, reference = pair
    rows = random_rows()
    for row, scores in zip(rows, scoring.score(fast, rows, pack_tokens), strict=True):
        assert scores.log_probs == pytest.approx((-plain.token_nll(reference, row)).tolist(), abs=1e-4)
        assert scores.predicted == plain.answer_logits(reference, row).argmax(-1).tolist()


@pytest.mark.parametrize("steps", [1, generation.STEPS_BETWEEN_LOOKS["cuda"]])
@pytest.mark.slow
def test_generations_from_drafts_of_any_quality(pair, steps, monkeypatch):
    monkeypatch.setitem(generation.STEPS_BETWEEN_LOOKS, Group().device.type, steps)
    fast, reference = pair
    fast.model.generation_config.update(do_sample=True, repetition_penalty=5.0, min_new_tokens=9)
    prompts = list(dict.fromkeys(row.prompt for row in random_rows()))
    unstopped = [plain.greedy(reference, prompt, 12, ()) for prompt in prompts]
    stops = frozenset({unstopped[0][0], unstopped[1][5], unstopped[2][8]})
    expected = [plain.greedy(reference, prompt, 12, stops) for prompt in prompts]
    assert len({len(tokens) for tokens in expected}) > 1

    drafts = [
        Tokens(prompt, (*right[:good], 5, 5))
        for good in (0, 3, 12)
        for prompt, right in zip(prompts, unstopped, strict=True)
    ]
    completions = [Completion(draft.prompt, 12, stops) for draft in drafts]
    for completion, draft, scores in zip(completions, drafts, scoring.score(fast, drafts, 64), strict=True):
        completion.accept_draft(draft.answer, scores.predicted)
    assert not any(completion.remaining for completion in completions[-len(prompts) :])  # nothing left to decode
    complete(fast, completions, rows=4, pack_tokens=30)
    assert [completion.tokens for completion in completions] == expected * 3


def test_a_guess_is_kept_only_as_far_as_it_is_right(pair, monkeypatch):
    monkeypatch.setattr(generation, "HEAD_ROWS", 7)
    fast, reference = pair
    prompts = list(dict.fromkeys(row.prompt for row in random_rows()))
    expected = [plain.greedy(reference, prompt, 9, ()) for prompt in prompts]
    completions = [
        Completion(prompt, 9, frozenset(), guess=(*right[:good], 5, *right[good + 1 :])[:9])
        for good in (0, 4, 9)
        for prompt, right in zip(prompts, expected, strict=True)
    ]
    complete(fast, completions, rows=4, pack_tokens=30)
    assert [completion.tokens for completion in completions] == expected * 3


def test_a_head_that_we_do_not_know_takes_the_plain_route():
    model = tiny.model()
    model.register_forward_hook(lambda module, inputs, output: type(output)(logits=output.logits * 1.1))
    fast = LanguageModel(model, torch.device("cpu"))
    fast.choose_route()
    assert not fast.packed


def test_shared_prefixes_and_unscored_positions_cost_nothing():
    fast = LanguageModel(tiny.model(), torch.device("cpu"))
    fast.choose_route()
    seen = []
    for module in (fast.model.model.layers[0].mlp, fast.model.lm_head):
        module.register_forward_hook(lambda module, inputs, output: seen.append(output.shape[-2]))
    scoring.score(fast, [Tokens((7, 8, 9, 10), (11, 12, 1)), Tokens((7, 8, 9, 10), (11, 13, 1))], 100)
    assert seen == [7, 4]


@pytest.mark.parametrize("seed", range(20))
def test_packs_hold_their_sequences_within_the_budget(seed):
    rng = random.Random(seed)
    sequences = [tuple(rng.choices(range(3), k=rng.randint(1, 9))) for _ in range(40)]
    groups = list(batches(sequences, 12))
    assert sorted(index for group in groups for index in group) == list(range(40))
    for group in groups:
        members = [sequences[index] for index in group]
        tree = pack(members)
        assert len(tree.tokens) == len({row[: end + 1] for row in members for end in range(len(row))}) <= 12
        assert [tuple(tree.tokens[node] for node in path) for path in tree.paths] == members
        assert all([tree.positions[node] for node in path] == list(range(len(path))) for path in tree.paths)
