import copy
import os
import random
import shutil
import subprocess
import sys

import pytest

from runner import cache_cli, keys
from runner.ranks import launch
from runner.records import Example, Split
from runner.store import RESUME, Store
from tests import tiny
from tests.runs import ROOT, cached, finish, read_result, wait_for

ALL = {"finetune", "unlearn", "evaluate_target", "evaluate_unlearned"}
AFTER_TARGET = {"unlearn", "evaluate_unlearned"}


def names(stages):
    return {name: stage.entry.name for name, stage in stages.items()}


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


@pytest.mark.parametrize(
    ("setting", "redone"),
    [
        ("seed=1", AFTER_TARGET),
        ("method=gd", AFTER_TARGET),
        ("method.forget.beta=0.2", AFTER_TARGET),
        ("unlearn.lr=2e-3", AFTER_TARGET),
        ("finetune.seed=1", ALL),
        ("dataset.seed=1", ALL),
        ("model.system=Hello", ALL),
        ("precision=bf16", ALL),
        ("evaluate.max_new_tokens=7", {"evaluate_target", "evaluate_unlearned"}),
        ("dataset.limit=2", {"evaluate_target", "evaluate_unlearned"}),
        ("engine=zero3 engine.ranks=2 engine.micro_batch=1 name=other wandb.project=other", set()),
    ],
)
def test_a_setting_redoes_just_the_stages_that_it_affects(runner, setting, redone):
    assert changed(names(runner.stages()), names(runner.stages(*setting.split()))) == redone


def test_a_model_is_known_by_its_content(runner, tmp_path):
    before = names(runner.stages())
    copy = shutil.copytree(runner.model_folder, tmp_path / "copy")
    assert names(runner.stages(f"model.path={copy}")) == before
    tiny.model(seed=1).save_pretrained(copy)
    reweighted = names(runner.stages(f"model.path={copy}"))
    assert changed(before, reweighted) == ALL
    tiny.tokenizer(tiny.LLAMA3).save_pretrained(copy)
    assert changed(reweighted, names(runner.stages(f"model.path={copy}"))) == ALL


def test_a_remembered_hash_is_dropped_when_the_file_changes_in_disguise(tmp_path):
    file = tmp_path / "model" / "model.safetensors"
    file.parent.mkdir()
    file.write_bytes(bytes(2**26 + 1))
    before, stat = keys.folder_digest(file.parent, tmp_path / "memo"), file.stat()
    assert list((tmp_path / "memo").iterdir())
    with file.open("r+b") as stream:
        stream.write(b"1")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert keys.folder_digest(file.parent, tmp_path / "memo") != before


def test_a_changed_data_file_misses(runner, tmp_path):
    file = tiny.tofu_copy(tmp_path / "data") / "forget01.json"
    tofu = ("dataset=tofu", "dataset.split=forget01", f"data_root={tmp_path / 'data'}", "evaluate.forget_quality=true")
    assert not any(cached(runner.run(*tofu)).values())
    assert all(cached(runner.run(*tofu)).values())
    stat = file.stat()
    file.write_text(file.read_text().replace("Where", "There"))
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert {name for name, hit in cached(runner.run(*tofu)).items() if hit} == {
        "finetune_retained",
        "evaluate_retained",
    }


@pytest.mark.parametrize(
    ("method", "file", "old", "new", "redone"),
    [
        ("method=npo", "runner/losses/npo.py", "2 / beta", "3 / beta", AFTER_TARGET),
        ("method=npo", "runner/losses/npo.py", "# -log sigmoid", "# minus log sigmoid", set()),
        ("method=npo", "runner/lm/attention.py", "keys <= queries", "keys < queries", ALL),
        (
            "method=npo",
            "runner/metrics/rouge.py",
            '= "recall"',
            '= "fmeasure"',
            {"evaluate_target", "evaluate_unlearned"},
        ),
        ("method.forget._target_=mine.Mine", "helper.py", "2", "3", AFTER_TARGET),
    ],
)
def test_edited_source_misses(runner, tmp_path, method, file, old, new, redone):
    tree = tmp_path / "tree"
    for part in ("runner", "conf", "tests"):
        shutil.copytree(ROOT / part, tree / part)
    (tree / "helper.py").write_text("SCALE = 2\n")
    (tree / "mine.py").write_text("import helper\nfrom runner.losses.npo import NPO\nclass Mine(NPO): pass\n")
    script = (
        "import sys; from runner import plan, store; from tests.runs import parse\n"
        "e = parse(*sys.argv[1:])\n"
        "for name, s in plan.Plan(e, store.Store.under(e.output_root)).stages.items(): print(name, s.entry.name)"
    )

    def current():
        output = subprocess.check_output([sys.executable, "-c", script, *runner.overrides(method)], cwd=tree, text=True)
        return dict(line.split() for line in output.splitlines())

    before, source = current(), (tree / file).read_text()
    assert old in source
    (tree / file).write_text(source.replace(old, new))
    assert changed(before, current()) == redone


def test_inputs_that_change_during_a_stage_are_not_published(runner, tmp_path, monkeypatch):
    model = shutil.copytree(runner.model_folder, tmp_path / "model")
    (tmp_path / "edited_loss.py").write_text("from runner.losses.npo import NPO\nclass Mine(NPO): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    run_job = launch.run_job
    for file in (model / "notes.txt", tmp_path / "edited_loss.py"):
        monkeypatch.setattr(launch, "run_job", lambda *job, file=file: (run_job(*job), file.write_text("x = 1")))
        with pytest.raises(SystemExit, match="while the program ran"):
            runner.run(f"model.path={model}", "finetune.epochs=0", "method.forget._target_=edited_loss.Mine")
        assert not runner.published()


def test_a_cached_model_that_is_given_by_path_cannot_be_pruned_meanwhile(runner, monkeypatch):
    runner.run("until=finetune")
    entry, removed, run_job = runner.stages()["finetune"].entry, [], launch.run_job
    monkeypatch.setattr(launch, "run_job", lambda *job: (removed.append(entry.remove()), run_job(*job)))
    runner.run(f"model.path={entry.path}", "finetune.epochs=0", "until=unlearn")
    assert removed == [False]


def test_two_racing_jobs_build_once(runner, tmp_path):
    settings = ("until=finetune", "finetune.epochs=100")
    jobs = [runner.start(*settings) for _ in range(2)]
    outputs = [finish(job) for job in jobs]
    assert sorted(cached(read_result(folder))["finetune"] for folder in tmp_path.glob("out/runs/*")) == [False, True]
    assert any("Waiting for another job" in output for output in outputs)


def test_a_killed_job_leaves_no_false_hit(runner, tmp_path):
    settings = ("until=finetune", "finetune.epochs=60")
    entry = runner.stages(*settings)["finetune"].entry
    job = runner.start(*settings, f"hydra.run.dir={tmp_path / 'killed'}")
    wait_for((entry.partial / "curves.jsonl").exists, job)
    assert not entry.remove()
    job.kill()
    finish(job, -9)
    (entry.partial / "model-00001-of-00002.safetensors").write_text("half")
    assert not runner.published()
    assert not (tmp_path / "killed/result.json").exists()
    assert cached(runner.run(*settings)) == {"finetune": False}
    assert [file.name for file in entry.path.glob("*.safetensors")] == ["model.safetensors"]


def test_a_failed_build_keeps_only_its_snapshots(tmp_path):
    entry = Store(tmp_path).entry("unlearn", "0" * 24)

    def build(folder):
        (folder / RESUME).mkdir()
        (folder / "weights").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        entry.ensure(build)
    assert not entry.done
    assert [path.name for path in entry.partial.iterdir()] == [RESUME]
    entry.ensure(lambda folder: (folder / "weights").touch())
    assert [path.name for path in entry.path.iterdir()] == ["weights"]


def test_pruning_spares_what_is_in_use_or_recent(tmp_path, capsys):
    store = Store.under(tmp_path)
    used, old, recent = entries = [store.entry("unlearn", digit * 24) for digit in "012"]
    for entry in entries:
        entry.ensure(lambda folder: (folder / "weights").write_bytes(bytes(2000)))
    for entry in (used, old):
        os.utime(entry.path, (0, 0))

    cache_cli.main(["--output-root", str(tmp_path)])
    assert "Total: 6.00kB" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        cache_cli.main(["prune", "--output-root", str(tmp_path)])
    cache_cli.main(["prune", "--older-than", "30", "--output-root", str(tmp_path)])
    assert store.entries() == [recent]

    used.ensure(lambda folder: None)
    with used.in_use():
        cache_cli.main(["prune", "--match", "unlearn", "--output-root", str(tmp_path)])
    assert store.entries() == [used]
    assert "kept: in use" in capsys.readouterr().out


@pytest.mark.parametrize("seed", range(10))
def test_keys_differ_exactly_where_the_rows_do(seed):
    rng = random.Random(seed)

    def text():
        return "".join(rng.choices(["a", '"', ",", "é"], k=rng.randrange(2)))

    def rows():
        return tuple(
            Example(text(), text(), wrong=tuple(text() for _ in range(rng.randrange(2))))
            for _ in range(rng.randrange(3))
        )

    splits = [Split("forget", "forget", rows()) for _ in range(40)]
    by_key = {keys.key(split): split for split in splits}
    assert len(by_key) == len(set(splits)) < len(splits)
    assert all(by_key[keys.key(copy.deepcopy(split))] == split for split in splits)
