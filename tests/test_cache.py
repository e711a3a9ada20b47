import copy
import os
import random
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest

from runner.cache import keys, leases, manifest, store
from runner.cache.store import RESUME, Store
from runner.cli import cache as cache_cli
from runner.errors import RunError
from runner.ranks import launch
from runner.records import Example, Split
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
        ("method=npo", "runner/lm/attention.py", "keys <= queries", "keys < queries", ALL),
        (
            "method=npo",
            "runner/evaluate/answers.py",
            "SLACK = 1.25",
            "SLACK = 2",
            {"evaluate_target", "evaluate_unlearned"},
        ),
    ],
)
@pytest.mark.slow
def test_edited_source_misses(runner, tmp_path, method, file, old, new, redone):
    tree = tmp_path / "tree"
    for part in ("runner", "conf", "tests"):
        shutil.copytree(ROOT / part, tree / part)
    script = (
        "import sys; from runner.pipeline.dry_run import rehearse; from tests.runs import parse\n"
        "stages = rehearse(parse(*sys.argv[1:])).stages\n"
        "for name, stage in stages.items(): stage.job.listed and print(name, stage.entry.name)"
    )

    def current():
        output = subprocess.check_output([sys.executable, "-c", script, *runner.overrides(method)], cwd=tree, text=True)
        return dict(line.split() for line in output.splitlines())

    before, source = current(), (tree / file).read_text()
    assert old in source
    (tree / file).write_text(source.replace(old, new))
    assert changed(before, current()) == redone


@pytest.mark.parametrize(
    ("file", "addition", "harmless"),
    [
        ("model/README.md", "Notes.", True),
        ("edited_loss.py", '"""A docstring."""', True),
        ("model/config.json", " ", False),
        ("edited_loss.py", "x = 1", False),
        ("edited_loss.py", "def half(", False),
    ],
)
def test_an_edit_during_a_stage_loses_no_work_and_makes_no_false_hit(
    runner, tmp_path, monkeypatch, file, addition, harmless
):
    model, run_job = shutil.copytree(runner.model_folder, tmp_path / "model"), launch.run_job
    (tmp_path / "edited_loss.py").write_text("from runner.losses.npo import NPO\nclass Mine(NPO): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("edited_loss", None)

    def run_and_edit(*job):
        run_job(*job)
        with (tmp_path / file).open("a") as stream:
            stream.write(addition)

    monkeypatch.setattr(launch, "run_job", run_and_edit)
    settings = (f"model.path={model}", "finetune.epochs=0", "until=unlearn", "method.forget._target_=edited_loss.Mine")
    if harmless:
        assert [cached(runner.run(*settings))["unlearn"] for _ in range(2)] == [False, True]
    else:
        with pytest.raises(SystemExit, match="kept in") as error:
            runner.run(*settings)
        assert (Path(str(error.value).split("kept in ")[1]) / "model.safetensors").exists()
        assert not runner.published()


def test_a_hit_is_checked_and_tells_what_built_it(runner, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "versions", lambda: {"torch": "0.1"})
        first = runner.run("until=unlearn")
    target, unlearned = (Path(first["stages"][name]["path"]) for name in ("finetune", "unlearn"))
    facts = manifest.read(unlearned)
    assert facts["entries"] == [target.name]
    assert facts["inputs"]["data.forget"]["rows"] == 10
    assert facts["device"] == launch.device_name()
    weights = (unlearned / "model.safetensors").read_bytes()
    (unlearned / "model.safetensors").write_bytes(weights[:-1])

    again = runner.run("until=unlearn")
    assert cached(again) == {"finetune": True, "unlearn": False}
    assert (unlearned / "model.safetensors").read_bytes() == weights
    assert [stage["versions"] for stage in again["stages"].values()] == [{"torch": "0.1"}, manifest.versions()]


def fill(folder, text="new"):
    for name in ("first", "second"):
        (folder / name).write_text(text)


@pytest.mark.parametrize("name", ["first", "manifest.json"])
@pytest.mark.parametrize("content", [None, "", "[1]"])
def test_a_damaged_entry_is_built_again(tmp_path, name, content):
    entry = Store(tmp_path).entry("unlearn", "0" * 24)
    entry.ensure(fill)
    (entry.path / "README.md").touch()
    assert entry.ensure(fill)
    (entry.path / name).unlink()
    if content is not None:
        (entry.path / name).write_text(content)
    assert not entry.ensure(fill)
    assert entry.done
    assert not list((tmp_path / "partial").iterdir())


@pytest.fixture
def on_nodes(tmp_path, monkeypatch):
    """An entry for builders that see neither each other's locks nor each other's processes."""
    monkeypatch.setattr(store, "locked", lambda *_, **__: nullcontext())
    monkeypatch.setattr(leases, "_running_here", lambda file: None)
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.02)
    return Store(tmp_path).entry("unlearn", "0" * 24)


def test_nodes_that_build_at_once_publish_one_whole_entry(on_nodes):
    all_building, started = threading.Barrier(3, timeout=30), threading.Semaphore()

    def node(text):
        def build(folder):
            (folder / RESUME).mkdir()  # fails if it was taken from a living builder
            (folder / "first").write_text(text)
            started.release()
            all_building.wait()
            (folder / "second").write_text(text)

        started.acquire()
        return on_nodes.ensure(build)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(node, "abc")) == [False] * 3
    assert on_nodes.done
    assert len({(on_nodes.path / name).read_text() for name in ("first", "second")}) == 1
    assert not list(on_nodes.partial.parent.iterdir())


def test_a_silent_node_loses_its_snapshots_and_can_publish_nothing(on_nodes, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 1)
    monkeypatch.setattr(leases, "SILENT_SECONDS", 0)

    def inherit_and_fail(folder):
        assert [path.name for path in folder.rglob("[!.]*")] == [RESUME, "step"]
        raise KeyboardInterrupt

    def stand_still(folder):
        (folder / RESUME / "step").mkdir(parents=True)
        (folder / "first").touch()
        with pytest.raises(KeyboardInterrupt):
            on_nodes.ensure(inherit_and_fail)
        folder.mkdir()
        (folder / "second").touch()

    with pytest.raises(RunError, match="took over"):
        on_nodes.ensure(stand_still)
    assert not on_nodes.path.exists()


def test_another_nodes_job_holds_an_entry_until_it_falls_silent(on_nodes, monkeypatch):
    on_nodes.ensure(fill)
    with on_nodes.in_use():
        assert not on_nodes.remove()
        monkeypatch.setattr(leases, "EXPIRED_SECONDS", -1)
        assert on_nodes.remove()


def prune(root, *options):
    cache_cli.main(["prune", *options, "--output-root", str(root)])
    return [entry.name for entry in Store.under(root).entries()]


def test_a_model_is_kept_for_the_jobs_and_results_of_any_output_root(runner, tmp_path, monkeypatch):
    first, root, run_job = runner.run("until=finetune"), tmp_path / "out", launch.run_job
    model = Path(first["stages"]["finetune"]["path"])
    assert prune(root, "--older-than", "0") == [model.name]
    shutil.rmtree(first["folder"])

    monkeypatch.setattr(launch, "run_job", lambda *job: (prune(root, "--match", model.name), run_job(*job))[1])
    second = runner.run(f"model.path={model}", "finetune.epochs=0", "until=unlearn", root="other")
    assert prune(root, "--older-than", "0") == [model.name]
    shutil.rmtree(second["folder"])
    assert prune(root, "--older-than", "0") == []


def test_entries_without_a_manifest_are_listed_kept_for_their_results_and_pruned(tmp_path, capsys):
    named, unnamed = (f"unlearn-{digit * 24}" for digit in "01")
    for folder in (f"cache/{named}", f"cache/{unnamed}", f"cache/partial/index-{'2' * 24}/resume", "runs/old"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "runs/old/result.json").write_text(f'{{"stages": {{"unlearn": {{"path": "/moved/cache/{named}"}}}}}}')
    cache_cli.main(["--output-root", str(tmp_path)])
    assert re.findall("no manifest|unfinished", capsys.readouterr().out) == ["unfinished", "no manifest", "no manifest"]
    assert prune(tmp_path, "--older-than", "0") == [named]
    assert prune(tmp_path, "--match", "unlearn") == []


@pytest.mark.slow
def test_two_racing_jobs_build_once(runner, tmp_path):
    settings = ("until=finetune", "finetune.epochs=100")
    jobs = [runner.start(*settings) for _ in range(2)]
    outputs = [finish(job) for job in jobs]
    assert sorted(cached(read_result(folder))["finetune"] for folder in tmp_path.glob("out/runs/*")) == [False, True]
    assert any("Waiting for another job" in output for output in outputs)


@pytest.mark.slow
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
    entry.ensure(lambda folder: (folder / RESUME).rename(folder / "inherited") and None)
    assert sorted(path.name for path in entry.path.iterdir()) == ["inherited", "manifest.json"]


def test_pruning_spares_what_is_in_use_or_recent(tmp_path, capsys):
    store = Store.under(tmp_path)
    used, old, recent = entries = [store.entry("unlearn", digit * 24) for digit in "012"]
    for entry in entries:
        entry.ensure(lambda folder: fill(folder, "x" * 10**6))
    for entry in (used, old):
        for path in (entry.path, *store.root.glob(f"locks/{entry.name}.*")):
            os.utime(path, (0, 0))

    cache_cli.main(["--output-root", str(tmp_path)])
    assert "Total: 6.00MB" in capsys.readouterr().out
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
