"""Update rules in one process, against textbook loops. tests/test_ranks.py runs them under DeepSpeed."""

import copy
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache

import pytest
import torch
from pydantic import TypeAdapter, ValidationError

from runner.core.files import read_jsonl
from runner.errors import RunError
from runner.lm.load import load_encoder
from runner.ranks.group import Group
from runner.train.backend import TorchBackend
from runner.train.rule import UpdateRule
from runner.train.sharpness import SharpnessAware
from tests import plain, tiny
from tests.runs import ROOT, Runner, disagreement, parse


@dataclass(frozen=True, kw_only=True)
class Projection(UpdateRule):
    """Takes out of the forget gradient its part along the retain gradient."""

    def gradient(self, step):
        forget, retain = step.gradient("forget"), step.gradient("retain")
        return forget - forget.dot(retain) / retain.dot(retain) * retain + retain


@dataclass(frozen=True, kw_only=True)
class OnlyNearby(UpdateRule):
    """Never takes the retain term's gradient at the step's starting weights."""

    def gradient(self, step):
        forget = step.gradient("forget")
        with step.moved(-forget / forget.norm()):
            return step.gradient(step.terms)


@dataclass(frozen=True, kw_only=True)
class Spelled(UpdateRule):
    """The usual gradient, by way of a rule, after a trip of this length."""

    trip: float = 0.0

    def gradient(self, step):
        if self.trip:
            shift = step.gradient("forget") * self.trip
            with step.moved(shift), step.moved(shift):
                step.gradient("retain")
        return super().gradient(step)


@pytest.fixture(scope="module")
def job_of(tmp_path_factory, model_folder):
    runner = Runner(tmp_path_factory.mktemp("rules"), model_folder)
    return cache(lambda settings: runner.stages("finetune.epochs=0", "until=unlearn", *settings.split())["unlearn"].job)


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    engine = parse("engine.micro_batch=3").engine

    def train(job, rule, folder=None, **settings):
        folder = folder or tmp_path_factory.mktemp("trained")
        replace(job, rule=rule).run(folder, Group(), replace(engine, **settings))
        return folder

    return train


def curves(folder):
    return read_jsonl(folder / "curves.jsonl")[1:]


def flat_gradient(loss, model):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])


def shifted(model, shift):
    nearby = copy.deepcopy(model)
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    torch.nn.utils.vector_to_parameters(weights + shift, nearby.parameters())
    return nearby


def sharpness_aware(model, forget, retain):
    first = flat_gradient(forget(model), model)
    nearby = shifted(model, 0.3 * first / first.norm())
    return flat_gradient(forget(nearby), nearby) + flat_gradient(3 * retain(model), model)


def projection(model, forget, retain):
    first, second = flat_gradient(forget(model), model), flat_gradient(3 * retain(model), model)
    return first - (first @ second) / (second @ second) * second + second


def only_nearby(model, forget, retain):
    first = flat_gradient(forget(model), model)
    nearby = shifted(model, -first / first.norm())
    return flat_gradient(forget(nearby) + 3 * retain(nearby), nearby)


@pytest.mark.parametrize(
    ("rule", "textbook"),
    [(SharpnessAware(radius=0.3), sharpness_aware), (Projection(), projection), (OnlyNearby(), only_nearby)],
)
def test_npo_with_a_rule_equals_a_textbook_loop(job_of, train, tmp_path, rule, textbook):
    job = job_of("method=npo method.retain.weight=3 unlearn.weight_decay=0.5")
    folder = train(job, rule)
    encode, model, target = load_encoder(job.start), tiny.model(), tiny.model().requires_grad_(False)
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW([{"params": p, "weight_decay": 0.5 if p.ndim > 1 else 0} for p in parameters])

    for batch, point in zip(job.batches(), curves(folder), strict=True):

        def forget(model, batch=batch):
            rows = [encode(draw.rows["forget"]) for draw in batch]
            gaps = torch.stack([plain.token_nll(model, row).sum() - plain.token_nll(target, row).sum() for row in rows])
            return -2 / 0.1 * torch.nn.functional.logsigmoid(0.1 * gaps).mean()

        def retain(model, batch=batch):
            return torch.cat([plain.token_nll(model, encode(draw.rows["retain"])) for draw in batch]).mean()

        gradient = textbook(model, forget, retain)
        expected = {"loss_forget": forget(model), "loss_retain": retain(model), "grad_norm": gradient.norm()}
        assert [point[name] for name in expected] == pytest.approx([x.item() for x in expected.values()], rel=1e-4)
        for parameter, part in zip(parameters, gradient.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = part.view_as(parameter)
        assert torch.nn.utils.clip_grad_norm_(parameters, 1.0) > 1  # so clipping takes part
        for group in optimizer.param_groups:
            group["lr"] = point["lr"]
        optimizer.step()

    model.save_pretrained(tmp_path)
    assert disagreement(job.start.path, folder, tmp_path) < 1e-3
    assert disagreement(job.start.path, folder, train(job, UpdateRule())) > 0.02


@pytest.mark.parametrize("settings", ["method=npo", "method=ga", "method=rmu", "method=ga_klr unlearn.lora_rank=2"])
@pytest.mark.slow
def test_sharpness_aware_steps_do_not_depend_on_the_passes(job_of, train, settings):
    job, rule = job_of(settings), SharpnessAware(radius=0.3)
    whole, cut = train(job, rule, micro_batch=7), train(job, rule, micro_batch=2, gradient_checkpointing=True)
    assert disagreement(job.start.path, whole, cut) < 1e-3


def test_moved_weights_come_back_exactly(job_of, train):
    job = job_of("method=npo")
    direct, after_a_trip = train(job, Spelled()), train(job, Spelled(trip=100.0))
    assert disagreement(job.start.path, direct, after_a_trip) == 0
    assert curves(direct) == curves(after_a_trip)
    assert disagreement(job.start.path, direct, train(job, UpdateRule())) < 1e-4


def test_the_default_rule_copies_no_gradient(job_of, train, monkeypatch):
    monkeypatch.delattr(TorchBackend, "gradient")
    assert len(curves(train(job_of("method=npo"), UpdateRule()))) == 4


def test_a_term_without_a_gradient_moves_nothing(job_of, train):
    job = job_of("method=npo")
    job = replace(job, terms={**job.terms, "forget": replace(job.terms["forget"], weight=0.0)})
    assert disagreement(job.start.path, train(job, UpdateRule()), train(job, SharpnessAware())) < 1e-3


def test_a_training_with_a_rule_resumes(job_of, train, tmp_path, monkeypatch):
    job, step_along, steps = job_of("method=npo"), TorchBackend.step_along, []

    def interrupted(*arguments):
        steps.append(1)
        if len(steps) == 3:
            raise KeyboardInterrupt
        step_along(*arguments)

    monkeypatch.setattr(TorchBackend, "step_along", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(job, SharpnessAware(), tmp_path, checkpoint_minutes=0)
    train(job, SharpnessAware(), tmp_path)
    assert len(steps) == 3 + 2
    assert disagreement(job.start.path, train(job, SharpnessAware()), tmp_path) == 0


def test_a_term_that_the_method_lacks_is_named(job_of, train):
    SharpnessAware().check(["forget", "retain"])
    with pytest.raises(RunError, match="needs a term 'forgot', but the method's terms are forget, retain"):
        SharpnessAware(terms=("retain", "forgot")).check(["forget", "retain"])
    with pytest.raises(RunError, match="needs a term 'retain', but the method's terms are forget"):
        train(job_of("method=ga"), Projection())  # this rule has no check of its own


def test_a_rule_that_returns_nothing_is_named(job_of, train):
    class Silent(UpdateRule):
        def gradient(self, step):
            step.gradient("forget")

    with pytest.raises(RunError, match=r"Silent\.gradient must return a gradient"):
        train(job_of("method=ga"), Silent())


def test_a_shift_that_breaks_the_model_is_a_divergence(job_of, train):
    with pytest.raises(RunError, match="diverged: non-finite grad_norm at step 1"):
        train(job_of("method=npo"), SharpnessAware(radius=1e45))


@pytest.mark.parametrize("fields", [{"radius": -1}, {"radius": float("inf")}, {"terms": []}, {"terms": "forget"}])
def test_impossible_settings_are_refused(fields):
    with pytest.raises(ValidationError):
        TypeAdapter(SharpnessAware).validate_python(fields)


def test_reading_a_rule_from_its_settings_needs_no_torch():
    program = (
        "import sys, pydantic; from runner.train.sharpness import SharpnessAware;"
        "pydantic.TypeAdapter(SharpnessAware).validate_python({}).check(['forget']); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
