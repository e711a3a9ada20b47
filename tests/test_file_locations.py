from pathlib import Path

import datasets
import pytest

from runner.data.files import Files
from runner.errors import RunError
from runner.records import Example

CARD = """---
configs:
- config_name: people
  data_files:
  - {split: train, path: people/a.csv}
  - {split: test, path: people/b.csv}
- config_name: places
  data_files:
  - {split: all, path: places.csv}
---
"""
COPY = {"README.md": CARD, "people/a.csv": "text\n007", "people/b.csv": "text\nNA", "places.csv": "text\n1.50"}


@pytest.fixture(autouse=True)
def no_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)


def make(folder, files):
    for name, text in files.items():
        (Path(folder) / name).parent.mkdir(parents=True, exist_ok=True)
        (Path(folder) / name).write_text(text)


def answers(location, data_root=None):
    return [example.answer for example in Files(Path(location)).load(data_root).forget]


def test_a_folder_gives_its_files_in_order():
    make("docs", {"b.txt": "Two", "a/z.jsonl": '"One"', "train-ride.md": "Three", "test-day.txt": "Four"})
    make("docs", {"README.md": "About these files", ".git/config": "x", ".DS_Store": "x"})
    assert answers("docs") == ["One", "Two", "Four", "Three"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.txt", "b.pdf"], r"b\.pdf: the name must end in"),
        (["forget10.txt", "retain90.txt"], "holds the splits forget, retain"),
        (["data/train-00000-of-00001.txt", "test/a.txt"], "holds the splits test, train"),
        ([".hidden"], "has no rows to forget"),
    ],
)
def test_a_folder_is_read_whole_or_refused(names, message):
    make("docs", dict.fromkeys(names, "Text"))
    with pytest.raises(RunError, match=message):
        answers("docs")


def test_what_save_to_disk_wrote():
    rows = datasets.Dataset.from_list([{"question": "Q", "answer": text} for text in ("007", "NA", "C")])
    rows.save_to_disk("one", num_shards=2)
    datasets.DatasetDict(train=rows.select([0]), test=rows.select([1])).save_to_disk("two")
    assert (answers("one"), answers("two"), answers("two:test")) == (["007", "NA", "C"], ["007"], ["NA"])


def test_a_copy_of_a_hub_data_set_keeps_its_cells_as_typed_and_is_never_stale():
    make("root/lab/register", COPY)
    assert answers("root/lab/register:people") == ["007"]
    assert answers("lab/register:people:test", Path("root")) == ["NA"]
    assert answers("lab/register:places", Path("root")) == ["1.50"]
    make("root/lab/register", {"places.csv": "text\n2.50"})
    assert answers("lab/register:places", Path("root")) == ["2.50"]


@pytest.mark.parametrize(
    ("selected", "message"), [("", "people.*places"), (":towns", "people.*places"), (":people:dev", "are train, test")]
)
def test_a_missing_config_or_split_gets_the_choices(selected, message):
    make("copy", COPY)
    with pytest.raises(RunError, match=message):
        answers("copy" + selected)


def test_a_hub_id_goes_to_the_library(monkeypatch):
    make("mock/lab/register-2.5", COPY)
    load = datasets.load_dataset_builder
    monkeypatch.setattr(
        datasets, "load_dataset_builder", lambda name, *rest, **more: load(f"mock/{name}", *rest, **more)
    )
    assert Files(Path("lab/register-2.5:people:test")).load(None).forget == (Example("", "NA"),)


@pytest.mark.parametrize("name", ["absent.csv", "absent", "dat/forget.jsnl", "data/forgett", "/absent/folder"])
def test_a_mistyped_name_is_not_looked_for_on_the_hub(name):
    Path("data").mkdir()
    with pytest.raises(RunError, match=f"^{name}: no such file$"):
        answers(name)


def test_a_data_set_that_cannot_be_had():
    with pytest.raises(RunError, match="no such file, and data_root has no data set"):
        answers("lab/register", Path("root"))
    with pytest.raises(RunError, match=r"no such file, and cannot load data set .* set data_root"):
        answers("lab/register")
