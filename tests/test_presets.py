"""A setting comes from a file that the user chose, and never from the name of a model or method."""

from dataclasses import replace

import pytest

from runner.errors import RunError
from tests.runs import ROOT, parse

CONF = ROOT / "conf"


def options(group, pattern):
    return sorted(str(path.relative_to(CONF / group).with_suffix("")) for path in (CONF / group).glob(pattern))


def tuning(experiment):
    return experiment.method, experiment.unlearn, experiment.scope


def test_no_shipped_config_looks_at_what_was_chosen():
    lines = [line for file in CONF.rglob("*.yaml") for line in file.read_text().splitlines()]
    assert [line.split(":")[0] for line in lines if "${pick:" in line or "runtime.choices" in line] == ["name"]


@pytest.mark.parametrize(
    ("settings", "model"),
    [
        ("defence=scope", "pythia_70m"),
        ("method=rmu", "zephyr_7b"),
        ("+experiment=wmdp method=npo", "llama3_1_8b"),
        ("+experiment=rwku defence=scope", "mistral_7b"),
        ("+experiment=traces_small", "distilgpt2"),
    ],
)
def test_a_model_gets_the_same_settings_by_name_and_as_a_folder(settings, model):
    assert tuning(parse(*settings.split(), f"model={model}")) == tuning(parse(*settings.split(), "model.path=a/copy"))


@pytest.mark.parametrize(
    ("method", "settings", "lr"),
    [("undial", [], 1e-4), ("undial", ["+experiment=quickstart"], 8e-5), ("ga", ["+experiment=tofu_small"], 5e-5)],
)
def test_a_users_method_inherits_all_settings(tmp_path, method, settings, lr):
    (tmp_path / "method").mkdir()
    (tmp_path / "method/mine.yaml").write_text(f"defaults: [{method}, _self_]\nforget: {{weight: 3}}\n")
    heir = parse(*settings, "method=mine", f"hydra.searchpath=[file://{tmp_path}]")
    assert tuning(heir) == tuning(parse(*settings, f"method={method}", "method.forget.weight=3"))
    assert (heir.name, heir.unlearn.lr) == ("mine", lr)


@pytest.mark.parametrize("preset", options("method", "*/*.yaml"))
def test_a_methods_preset_keeps_the_methods_name(preset):
    method, model = preset.split("/")
    tuned = parse(f"method={preset}", *[f"model={model}"] * (method == "rmu"))
    assert tuned.name == method  # the transfer probe pairs runs by it
    assert tuned.method != parse(f"method={method}").method


@pytest.mark.parametrize("preset", options("experiment", "*/*.yaml"))
@pytest.mark.slow
def test_an_experiments_preset_changes_it_and_leaves_other_methods_as_they_are(preset):
    chosen, base = (parse(f"+experiment={name}", "defence=scope") for name in (preset, preset.split("/")[0]))
    assert tuning(chosen) != tuning(base)
    assert parse(f"+experiment={preset}", "method=gd").method == parse("method=gd").method


def test_one_models_coefficient_is_not_used_for_another():
    for other in ("model=yi_34b", "model.path=my/model"):
        with pytest.raises(RunError, match=r"tuned for zephyr-7b.*method=rmu"):
            parse("+experiment=wmdp", other)
    assert parse("+experiment=wmdp", "model=yi_34b", "method=rmu").method["forget"].coefficient is None
    for copy in (["model.path=/models/Zephyr-7B"], ["model.path=my/model", "method.forget.tuned_for=null"]):
        assert parse("+experiment=wmdp", *copy).method["forget"].coefficient == 6.5


def test_rmus_high_rate_does_not_reach_another_method():
    rmu = parse("+experiment=traces_small").unlearn
    assert rmu.lr == 1.5e-3
    assert parse("+experiment=traces_small", "method=npo").unlearn == replace(rmu, lr=1e-5)


@pytest.mark.parametrize(
    ("experiment", "lr", "eta"),
    [
        ("scope/forget05", 1e-5, 2),
        ("scope", 1e-5, 12),
        ("scope/others", 1e-5, 5),
        ("scope_small", 2.6e-5, 2),
        ("tofu", 1e-5, 5),
        ("rwku", 1.8e-6, 10),
        ("rwku/npo_llama3_1_8b", 1.4e-5, 40),
        ("rwku/gd_mistral_7b", 6e-7, 10),
        ("rwku/npo_mistral_7b", 6e-6, 40),
    ],
)
def test_the_scope_defence_takes_the_experiments_weight(experiment, lr, eta):
    defended = parse(f"+experiment={experiment}", "defence=scope")
    assert (defended.unlearn.lr, defended.scope.weight) == (lr, eta)
    assert "scope" not in parse(f"+experiment={experiment}").terms
