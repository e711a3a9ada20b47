import csv
import html
import json
import os
import re
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy.spatial.distance import mahalanobis as reference
from scipy.stats import ttest_1samp

from runner.cli import report as report_cli
from runner.errors import RunError
from runner.report.cohorts import cohorts
from runner.report.pareto import mahalanobis, on_front
from runner.report.plot import pareto_figure
from runner.report.results import read_runs
from tests import wandb_log

ROOT = os.path.dirname(os.path.dirname(__file__))

# Table 1 of the RASLIK poster. Each block has F, R and D_mah for random, embedding, BM25, oracle, RASLIK-F and RASLIK.
POSTER = {
    "howdy olmo ga_gdr": (
        [0.569, 0.236, 0.282, 0.239, 0.290, 0.272],
        [0.844, 0.485, 0.460, 0.418, 0.511, 0.555],
        [10.856, 10.167, 11.181, 11.083, 10.660, 9.813],
    ),
    "howdy olmo ga_klr": (
        [0.249, 0.257, 0.263, 0.248, 0.265, 0.246],
        [0.487, 0.574, 0.538, 0.525, 0.561, 0.572],
        [39.468, 38.822, 40.234, 38.629, 39.990, 37.573],
    ),
    "howdy pythia ga_gdr": (
        [0.162, 0.092, 0.085, 0.103, 0.086, 0.084],
        [0.274, 0.149, 0.150, 0.207, 0.165, 0.166],
        [38.868, 39.764, 39.322, 38.081, 38.783, 38.622],
    ),
    "howdy pythia ga_klr": (
        [0.135, 0.133, 0.135, 0.132, 0.137, 0.117],
        [0.202, 0.204, 0.203, 0.196, 0.201, 0.186],
        [253.495, 252.630, 253.276, 254.341, 254.199, 253.884],
    ),
    "virtual olmo ga_gdr": (
        [0.174, 0.193, 0.188, 0.201, 0.199, 0.176],
        [0.264, 0.282, 0.263, 0.299, 0.299, 0.272],
        [87.590, 88.102, 89.380, 87.546, 87.333, 87.166],
    ),
    "virtual olmo ga_klr": (
        [0.149, 0.145, 0.150, 0.149, 0.150, 0.139],
        [0.250, 0.240, 0.260, 0.257, 0.277, 0.251],
        [92.907, 93.062, 92.340, 92.417, 90.937, 90.915],
    ),
    "virtual pythia ga_gdr": (
        [0.440, 0.421, 0.419, 0.080, 0.153, 0.098],
        [0.506, 0.485, 0.481, 0.468, 0.470, 0.476],
        [54.346, 56.388, 56.762, 56.113, 56.314, 55.458],
    ),
    "virtual pythia ga_klr": (
        [0.131, 0.134, 0.186, 0.138, 0.141, 0.160],
        [0.221, 0.180, 0.179, 0.229, 0.204, 0.247],
        [28.514, 30.040, 30.189, 28.243, 29.150, 27.670],
    ),
}


def test_the_distance_reproduces_the_posters_table():
    same_order, close = set(), set()
    for block, (forget, retain, published) in POSTER.items():
        ours = mahalanobis(list(zip(forget, retain, strict=True)))
        assert np.argmin(ours) == np.argmin(published), block
        if list(np.argsort(ours)) == list(np.argsort(published)):
            same_order.add(block)
        if ours == pytest.approx(published, rel=0.01):
            close.add(block)
    assert (len(POSTER), len(same_order)) == (8, 7)
    assert close == {"howdy olmo ga_klr", "virtual pythia ga_klr"}


@pytest.mark.parametrize(
    "points",
    [[(0.1, 0.5), (0.4, 0.9), (0.3, 0.2)], [(0.1, 0.1), (0.2, 0.2), (0.7, 0.7)], [(0.2, 0.6)] * 3],
    ids=["spread", "on a line", "equal"],
)
def test_the_distance_equals_scipys(points):
    inverse = np.linalg.inv(np.cov(np.transpose(points)) + 1e-8 * np.eye(2))
    assert mahalanobis(points) == pytest.approx([reference(point, (0, 1), inverse) for point in points])


def test_the_distance_refuses_two_points():
    with pytest.raises(RunError, match=r"at least three runs.*not 2"):
        mahalanobis([(0.1, 0.5), (0.4, 0.9)])


def test_the_front_keeps_equal_points_and_drops_those_beaten_on_one_axis():
    points = [(0.1, 0.5), (0.1, 0.5), (0.1, 0.4), (0.2, 0.5), (0.6, 0.9), (0.7, 0.8)]
    assert on_front(points) == [True, True, False, False, True, False]


class Sweep:
    def __init__(self, folder):
        self.folder, self.output, self.jobs = folder / "sweep", folder / "report", 0

    def add(self, f=0.2, r=0.6, *, method="gd", retrieval="bm25", dataset="howdy", seed=0, metrics=(), **sections):
        config = {
            "name": method,
            "seed": seed,
            "output_root": f"/out{self.jobs}",
            "engine": {"micro_batch": self.jobs},
            "wandb": {"mode": "disabled", "project": "mine", "entity": None, "group": None, "tags": []},
            "model": {"path": "org/small"},
            "dataset": {"_target_": f"data.{dataset}", "seed": 0},
            "method": {"forget": {"_target_": f"losses.{method}"}},
            "retrieval": {"_target_": f"retrievers.{retrieval}", "seed": seed},
            "finetune": {"seed": 0},
            "unlearn": {"lr": len(method) * 1e-5, "seed": seed},
        }
        for name, settings in sections.items():
            config[name] |= settings
        scores = {"target/forget/rouge_l": 0.9, "target/retain/rouge_l": 0.8}
        scores |= {"unlearned/forget/rouge_l": f, "unlearned/retain/rouge_l": r} | dict(metrics)
        target = f"/out{self.jobs}/evaluate-{dataset}-{config['finetune']['seed']}"
        choices = {"model": "small", "dataset": dataset, "method": method, "retrieval": retrieval}
        result = {"format": 1, "config": config, "metrics": scores, "stages": {"evaluate_target": {"path": target}}}
        path = self.folder / str(self.jobs) / "result.json"
        (path.parent / ".hydra").mkdir(parents=True)
        path.write_text(json.dumps(result | {"choices": choices | {"engine": f"engine{self.jobs}"}}))
        os.utime(path, (self.jobs, self.jobs))
        self.jobs += 1
        return path

    def report(self, *more):
        """The first table's rows, by label."""
        report_cli.main([str(self.folder), *map(str, more), "-o", str(self.output)])
        lines = self.text().split("\n\n")[0].splitlines()
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
        assert len({row[0] for row in rows}) == len(rows)
        return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}

    def text(self):
        return (self.output / "table.md").read_text()

    def cohorts(self):
        return cohorts(read_runs([self.folder]))

    def members(self):
        return {cohort.title: [point.label for point in cohort.points] for cohort in self.cohorts()}


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE", raising=False)  # the runs' own mode applies, and it is never online
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "wandb-data"))
    return Sweep(tmp_path)


def test_seeds_are_averaged_and_a_repeated_run_counts_once(sweep):
    for seed, f in [(0, 0.1), (1, 0.2), (2, 0.6), (2, 0.6)]:
        sweep.add(f, seed=seed)
    sweep.add(retrieval="oracle", metrics={"retrieval/recall": 1.0})
    rows = sweep.report(sweep.folder / "0")
    assert list(rows) == ["target", "bm25", "oracle"]
    assert rows["bm25"] == {
        "seeds": "3",
        "forget/rouge_l": "0.300 ± 0.265",
        "retain/rouge_l": "0.600 ± 0.000",
        "retrieval/recall": "",
    }
    assert list(rows["oracle"].values()) == ["1", "0.200", "0.600", "1.000"]
    assert list(rows["target"].values()) == ["", "0.900", "0.800", ""]
    summary = json.loads((sweep.output / "summary.json").read_text())
    assert [run["metrics"]["unlearned/forget/rouge_l"] for run in summary] == [0.1, 0.2, 0.6, 0.2]


def test_of_two_results_for_one_config_the_newer_counts(sweep, caplog):
    older, _ = sweep.add(0.1), sweep.add(0.5)
    assert sweep.report()["gd"]["forget/rouge_l"] == "0.500"
    assert f"{older.parent} is left out" in caplog.text


def with_versions(path, stages=(), config=(), **versions):
    result = json.loads(path.read_text())
    result["config"] |= config
    result["stages"] |= {name: {"path": name} for name in stages}
    path.write_text(json.dumps(result | {"versions": {"model": "weights", "data": "rows"} | versions}))


def rows_and_seeds(sweep):
    return {label: row.get("seeds") for label, row in sweep.report().items() if not label.startswith("target")}


@pytest.mark.parametrize(("version", "setting"), [("data", "dataset"), ("dataset", "dataset"), ("model", "model")])
@pytest.mark.parametrize("seeds", [(0, 1, 2), (0, 1, 1)], ids=["another seed", "a rerun"])
def test_other_content_behind_the_same_path_is_another_experiment(sweep, version, setting, seeds):
    for seed, digest in zip(seeds, ("old", "old", "new"), strict=True):
        with_versions(sweep.add(seed=seed), **{version: digest})
    assert rows_and_seeds(sweep) == {f"{setting}.content=old": "2", f"{setting}.content=new": "1"}
    assert len(sweep.cohorts()) == 2


def test_methods_that_saw_other_data_are_not_ranked_together(sweep):
    for method, digest in (("gd", "old"), ("npo", "old"), ("ga", "new")):
        with_versions(sweep.add(method=method), data=digest)
    assert list(sweep.members().values()) == [["gd", "npo"], ["ga"]]


@pytest.mark.parametrize(
    ("section", "settings"),
    [
        ("dataset", lambda seed: {"seed": seed}),
        ("dataset", lambda seed: {"triple": seed}),
        ("retrieval", lambda seed: {"retriever": {"seed": seed}}),
        ("finetune", lambda seed: {"seed": seed}),
    ],
)
def test_data_that_follows_a_seed_is_averaged_over(sweep, section, settings):
    for seed in range(3):
        stages = () if section == "dataset" else ["retrieve"]
        with_versions(sweep.add(seed=seed), stages, {section: settings(seed)}, data=f"rows{seed}")
    assert rows_and_seeds(sweep) == {"gd": "3"}


def test_a_random_retriever_does_not_hide_an_edited_corpus(sweep):
    for seed, corpus in enumerate(["old", "old", "new"]):
        config = {"retrieval": {"retriever": {"seed": seed}}, "export": f"model{seed}"}
        with_versions(sweep.add(seed=seed), ["retrieve"], config, data=f"rows{seed}", dataset=corpus)
    assert rows_and_seeds(sweep) == {"dataset.content=old": "2", "dataset.content=new": "1"}


def test_a_setting_is_named_only_where_the_choices_are_the_same(sweep):
    sweep.add(method="gd")
    sweep.add(method="npo")
    sweep.add(method="npo", unlearn={"lr": 0.5})
    assert [re.sub(r"=3.*", "=3", label) for label in sweep.report()] == [
        "target",
        "gd",
        "npo, unlearn.lr=3",
        "npo, unlearn.lr=0.5",
    ]


def test_each_target_has_one_row(sweep):
    for dataset, method in product(["howdy", "virtual"], ["gd", "npo"]):
        sweep.add(dataset=dataset, method=method)
    sweep.add(finetune={"seed": 1})
    assert [label for label in sweep.report() if "target" in label] == [
        "target (howdy, finetune.seed=0)",
        "target (virtual)",
        "target (howdy, finetune.seed=1)",
    ]


def test_a_fine_tuning_seed_that_follows_the_seed_is_averaged_over(sweep):
    for seed in (0, 1):
        sweep.add(seed=seed, finetune={"seed": seed})
    assert {label: row["seeds"] for label, row in sweep.report().items()} == {"target": "2", "gd": "2"}


def test_a_dry_sweep_beside_a_real_one_is_left_out(sweep, tmp_path, capsys):
    (tmp_path / "dry/0/.hydra").mkdir(parents=True)
    (tmp_path / "dry/0/.hydra/config.yaml").write_text("dry_run: config")
    report_cli.main([str(sweep.add().parent), str(tmp_path / "dry"), "-o", str(sweep.output)])
    assert "has no result" not in capsys.readouterr().err


def test_a_cohort_is_one_data_set_model_and_method(sweep):
    for method, retrieval in product(["gd", "npo"], ["bm25", "oracle"]):
        sweep.add(method=method, retrieval=retrieval)
    for method in ("gd", "npo"):
        sweep.add(method=method, dataset="virtual")
    sweep.add(dataset="virtual", model={"path": "org/large"})
    assert sweep.members() == {
        "howdy, small, gd": ["bm25", "oracle"],
        "howdy, small, npo": ["bm25", "oracle"],
        "virtual, small": ["gd", "npo"],
        "virtual, large, gd": ["gd"],
    }


def test_a_cohort_is_ranked_by_its_means_and_a_small_one_is_explained(sweep):
    points = {"bm25": (0.2, 0.5), "oracle": (0.4, 0.9), "random": (0.5, 0.6)}
    for (retrieval, (f, r)), seed in product(points.items(), (0, 1)):
        sweep.add(f + 0.2 * seed - 0.1, r, retrieval=retrieval, seed=seed)
    sweep.add(dataset="virtual")
    sweep.report()
    _, ranked, small = sweep.text().split("## ")
    distances = [f"{distance:.3f}" for distance in mahalanobis(list(points.values()))]
    assert re.findall(r"(yes|no) +\| ([\d.]+)", ranked) == list(zip(["yes", "yes", "no"], distances, strict=True))
    assert re.search(r"\| yes +\|\n\nNo D_mah: .*at least three runs", small)
    assert (sweep.output / "pareto.png").read_bytes().startswith(b"\x89PNG")


def test_the_plot_shows_front_target_spread_and_labels_as_typed(sweep):
    sweep.add(0.4, 0.9, retrieval=r"_$\oops{$", dataset=r"$\oops{$")
    sweep.add(0.5, 0.6, retrieval="random", dataset=r"$\oops{$")
    for seed, f in enumerate([0.125, 0.25, 0.375]):
        sweep.add(f, 0.5, seed=seed, dataset=r"$\oops{$")
    figure = pareto_figure(sweep.cohorts())
    figure.draw_without_rendering()
    (axes,) = figure.axes
    drawn = {(line.get_marker(), line.get_linestyle()): line.get_xydata().tolist() for line in axes.lines}
    assert drawn["None", "--"] == [[0.25, 0.5], [0.4, 0.9]]
    assert drawn["*", "None"] == [[0.9, 0.8]]
    assert axes.collections[0].get_segments()[0].tolist() == [[0.125, 0.5], [0.375, 0.5]]
    assert axes.get_legend().get_texts()[0].get_text().startswith(r"_$\oops{$ (D_mah ")


def test_retrieval_alone_gives_a_table_and_leaves_no_old_plot(sweep):
    path = sweep.add()
    sweep.report()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"metrics": {"retrieval/precision": 0.5}, "stages": {}}))
    assert sweep.report() == {"gd": {"retrieval/precision": "0.500"}}
    assert not (sweep.output / "pareto.png").exists()


def test_a_collapsed_model_is_never_ranked(sweep):
    points = {"bm25": (0.2, 0.5), "oracle": (0.4, 0.9), "random": (0.5, 0.6)}
    for retrieval, (f, r) in points.items():
        sweep.add(f, r, retrieval=retrieval)
    for seed in (0, 1):
        sweep.add(0.0, 0.01, retrieval="fused", seed=seed, metrics={"unlearned/collapsed": float(seed)})
    assert sweep.report()["fused"]["state"] == "collapsed in 1 of 2"
    *healthy, broken = sweep.cohorts()[0].points
    assert (broken.standing, broken.on_front, broken.distance) == ("collapsed", False, None)
    assert [point.distance for point in healthy] == pytest.approx(mahalanobis(list(points.values())))


def test_a_wrecked_attack_does_not_pass_for_forgetting_that_holds(sweep):
    sweep.add(metrics={"relearn/after": 0.0, "relearned/forget/rouge_l": 0.0, "relearned/collapsed": 1.0})
    sweep.report()
    assert "relearned collapsed" in sweep.text()
    assert "The attack wrecked the model" in (sweep.output / "report.html").read_text()


def test_a_failed_job_is_listed_though_its_folder_has_an_earlier_result(sweep):
    path = sweep.add()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"overrides": ["method=gd"]}))
    for method, listed in (("gd", False), ("npo", True)):
        (path.parent / ".hydra/overrides.yaml").write_text(f"- method={method}")
        sweep.report()
        assert ("failed or still running" in sweep.text()) == listed


def test_a_second_rate_of_one_method_keeps_the_methods_together(sweep):
    for method, rate in (("gd", 1), ("npo", 1), ("npo", 2)):
        sweep.add(method=method, unlearn={"lr": rate})
    assert len(sweep.cohorts()) == 1


def test_the_csv_has_every_metric_with_its_interval(sweep):
    for seed, f in enumerate([0.1, 0.2, 0.6]):
        sweep.add(f, seed=seed)
    sweep.report()
    rows = {row["metric"]: row for row in csv.DictReader((sweep.output / "metrics.csv").open())}
    bounds = [float(rows["unlearned/forget/rouge_l"][name]) for name in ("low", "high")]
    assert bounds == pytest.approx(ttest_1samp([0.1, 0.2, 0.6], 0).confidence_interval())


def test_a_name_stays_text_in_every_format(sweep):
    name = r"=1+1 <script>x()</script> [a](b) *c* _d_ \input{e} 5% & $f$ |"
    sweep.add(method=name)
    report_cli.main([str(sweep.folder), "-o", str(sweep.output)])
    assert list(csv.reader((sweep.output / "table.csv").open()))[2][0] == f"'{name}"
    rendered = MarkdownIt("commonmark").enable("table").render(sweep.text())
    assert f"<td>{html.escape(name, quote=False)}</td>" in rendered
    assert r"\_d\_ \textbackslash{}input\{e\} 5\% \& \$f\$" in (sweep.output / "table.tex").read_text()
    page = (sweep.output / "report.html").read_text()
    assert html.escape(name) in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "there is no result.json"), ("{", "not valid JSON"), ("[NaN]", "NaN"), ('{"format": 1}', "not a result")],
)
def test_bad_results_are_refused(sweep, content, message):
    path = sweep.add()
    path.write_text(content) if content else path.unlink()
    with pytest.raises(SystemExit, match=f"error: .*{message}"):
        sweep.report()


def test_wandb_gets_tables_and_plot_unless_a_run_or_the_environment_forbids_it(sweep, monkeypatch):
    for seed in (0, 1):
        sweep.add(seed=seed, wandb={"mode": "offline"})
    monkeypatch.setenv("WANDB_MODE", "disabled")
    sweep.report()
    monkeypatch.delenv("WANDB_MODE")
    private = sweep.add(retrieval="oracle")
    sweep.report()
    assert not wandb_log.runs(sweep.output)

    private.unlink()
    sweep.report()
    (path,) = wandb_log.runs(sweep.output)
    assert next(entry.run.project for entry in wandb_log.records(path) if entry.HasField("run")) == "mine"
    assert {"runs", "cohorts", "pareto"} <= {key.split(".")[0] for key in wandb_log.read(path)["history"][0]}
    (table,) = path.parent.glob("files/media/table/cohorts*")
    assert json.loads(table.read_text()) == {
        "columns": ["cohort", "model", "seeds", "F", "F sd", "R", "R sd", "Pareto front"],
        "data": [["howdy, small, gd", "gd", 2, 0.2, 0.0, 0.6, 0.0, "yes"]],
    }


# The real command line and configs, around jobs that only write a result.
STUB = """
import json, sys
from pathlib import Path
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
from runner.cli import main as cli
from runner.errors import RunError

def job(config):
    if config.seed == 13:
        raise RunError("unlucky")
    metrics = {"unlearned/forget/rouge_l": 0.1, "unlearned/retain/rouge_l": 0.5} if config.until == "detect" else {}
    result = {"format": 1, "metrics": metrics, "stages": {}, "config": OmegaConf.to_container(config, resolve=True)}
    Path(HydraConfig.get().runtime.output_dir, "result.json").write_text(json.dumps(result))

cli.run_job = job
cli.main()
assert not {"torch", "numpy", "matplotlib"} & set(sys.modules)
"""


def launch(sweep, *arguments):
    folders = [f"hydra.sweep.dir={sweep.folder}", f"hydra.run.dir={sweep.folder}"]
    command = [sys.executable, "-c", STUB, *arguments, *folders, "wandb.mode=disabled"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize("launcher", ["basic", "submitit_local"])
@pytest.mark.slow
def test_a_multirun_ends_with_one_report(sweep, launcher):
    done = launch(sweep, "-m", "method=gd,npo", f"hydra/launcher={launcher}")
    assert (done.returncode, done.stderr.count("Report: ")) == (0, 1), done.stderr
    assert (sweep.folder / "report/table.md").read_text() in done.stdout
    assert (sweep.folder / "report/pareto.png").exists()


@pytest.mark.parametrize("launcher", ["basic", "submitit_local"])
@pytest.mark.slow
def test_a_failed_job_keeps_its_error_and_the_others_are_reported(sweep, launcher):
    done = launch(sweep, "-m", "seed=13,0", f"hydra/launcher={launcher}")
    assert done.returncode == 1
    assert "error: unlucky" in done.stderr
    assert f"{sweep.folder / '0'} has no result" in done.stderr
    assert "/0, failed or still running: seed=13" in (sweep.folder / "report/table.md").read_text()
    shutil.rmtree(sweep.folder / "0")
    sweep.report()
    assert "/0, missing: seed=13" in sweep.text()


@pytest.mark.parametrize("arguments", ["seed=0", "-m dry_run=true", "-m until=finetune"])
@pytest.mark.slow
def test_no_report_follows_a_single_run_a_dry_run_or_a_sweep_without_metrics(sweep, arguments):
    done = launch(sweep, *arguments.split())
    assert (done.returncode, done.stderr) == (0, "")
    assert not (sweep.folder / "report").exists()
