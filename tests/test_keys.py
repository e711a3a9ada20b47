"""Which edits to code change a key, on the command line and in a long-lived process."""

import importlib
import os
import shutil
import sys
from dataclasses import dataclass

import pytest

from runner.cache import imports, keys, sources
from runner.errors import RunError
from runner.losses.npo import NPO
from runner.train.job import TrainJob

PLUG_IN = '''"""A plug-in."""
from dataclasses import dataclass
{imports}

@dataclass(frozen=True)
class Scaled:
    """Scales."""
    def __call__(self):
        return {value}  # so
'''


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes modules into two folders of the import path, and forgets them afterwards."""
    for folder in ("work", "elsewhere", "site-packages"):
        (tmp_path / folder).mkdir()
        monkeypatch.syspath_prepend(tmp_path / folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    imports.watch()

    def write(name, text):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        os.utime(file, (1e9, 1e9))  # as for two edits within one second
        importlib.invalidate_caches()

    yield write
    forget()


def forget():
    for name in [name for name in sys.modules if name.startswith("lab")]:
        del sys.modules[name]
        imports.loads.pop(name, None)
        imports.reloaded.pop(name, None)


def key_at_start(module="lab_loss"):
    forget()
    return keys.key(importlib.import_module(module).Scaled())


@pytest.mark.parametrize(
    ("line", "file", "counts"),
    [
        ("import lab_helper", "elsewhere/lab_helper.py", True),
        ("lazy from lab_helper import SCALE", "elsewhere/lab_helper.py", True),
        ("def later():\n    from lab_tools.deep import scale", "elsewhere/lab_tools/deep/scale.py", True),
        ("from . import sibling", "work/lab_package/sibling.py", True),
        ("", "work/lab_package/__init__.py", True),
        ("import importlib; importlib.import_module('lab_helper')", "elsewhere/lab_helper.py", True),
        ("import lab_library", "site-packages/lab_library.py", False),
        ("", "work/lab_unused.py", False),
    ],
)
def test_a_plug_ins_imports_count_unless_they_are_installed(write, line, file, counts):
    write("work/lab_package/loss.py", PLUG_IN.format(imports=line, value=1))
    write(file, "SCALE = 2")
    before = key_at_start("lab_package.loss")
    write(file, "SCALE = 3")
    assert (key_at_start("lab_package.loss") != before) == counts


def test_wording_and_layout_do_not_count(write):
    text = PLUG_IN.format(imports="", value="1 + 2")
    write("work/lab_loss.py", text)
    before = key_at_start()
    write("work/lab_loss.py", text.replace("A plug", "One plug").replace('"""Scales."""', "").replace("1 + 2", "(1+2)"))
    assert keys.key(sys.modules["lab_loss"].Scaled()) == before == key_at_start()


def test_a_docstring_that_the_code_reads_counts(write):
    text = PLUG_IN.format(imports="", value="self.__doc__")
    write("work/lab_loss.py", text)
    before = key_at_start()
    write("work/lab_loss.py", text.replace("Scales.", "Answer briefly."))
    assert key_at_start() != before


def test_a_models_key_holds_no_report_and_no_cache_code(write):
    write("work/lab_loss.py", "import runner\nfrom runner import run\nfrom runner.losses import npo")
    reached = sources.reachable([TrainJob.__module__, "lab_loss"])
    assert {"runner.train.loop", "runner.lm.attention", NPO.__module__} <= reached.keys()
    assert not [name for name in reached if name == "runner" or name.split(".")[-1] in ("store", "keys")]
    assert not [name for name in reached if name.startswith(("runner.report", "runner.cache", "runner.pipeline"))]


@pytest.mark.parametrize("watched", [True, False], ids=["imported after the runner", "imported before it"])
@pytest.mark.parametrize("keyed_first", [True, False])
def test_an_edited_file_is_refused_until_it_is_reloaded(write, monkeypatch, watched, keyed_first):
    write("work/lab_loss.py", PLUG_IN.format(imports="SCALE = 2", value="SCALE"))
    with monkeypatch.context() as patch:
        patch.setattr(
            sys, "meta_path", [finder for finder in sys.meta_path if watched or finder is not imports._Finder]
        )
        module = importlib.import_module("lab_loss")
    before = keyed_first and keys.key(module.Scaled())
    write("work/lab_loss.py", PLUG_IN.format(imports="SCALE = 3", value="SCALE"))
    with pytest.raises(RunError, match=r"lab_loss\.py.*importlib\.reload"):
        keys.key(module.Scaled())
    assert importlib.reload(module).Scaled()() == 3
    assert before != keys.key(module.Scaled()) == key_at_start()


def test_reloading_a_helper_is_enough_unless_its_old_value_was_copied(write):
    write("elsewhere/lab_helper.py", "SCALE = 2")
    write("work/lab_loss.py", PLUG_IN.format(imports="import lab_helper", value="lab_helper.SCALE"))
    write("work/lab_copy.py", PLUG_IN.format(imports="from lab_helper import SCALE", value="SCALE"))
    looks_up, copies = map(importlib.import_module, ("lab_loss", "lab_copy"))
    write("elsewhere/lab_helper.py", "SCALE = 3")
    importlib.reload(sys.modules["lab_helper"])
    with pytest.raises(RunError, match="module lab_copy"):
        keys.key(copies.Scaled())
    found = [keys.key(module.Scaled()) for module in (looks_up, importlib.reload(copies))]
    assert found == [key_at_start("lab_loss"), key_at_start("lab_copy")]


CELL = '''
import functools, re, threading, torch
from dataclasses import dataclass, field
import lab_helper
from runner.losses.npo import NPO
SCALE, WORDS, UNUSED, LOCK = 2, {"a", "b"}, 1, threading.Lock()
BIAS, PATTERN = torch.tensor([1.0]), re.compile("x+")

@functools.cache
def depth(n, step=1):
    """Counts down."""
    return depth(n - step) if n else SCALE

class Shift:
    size = 5
    @property
    def twice(self):
        return self.size * 2
SHIFT = Shift()

@dataclass(frozen=True, kw_only=True)
class Mine(NPO):
    extra: tuple = field(default_factory=tuple)
    def loss(self, outputs):
        a, b = depth(3), [word for word in WORDS if PATTERN.match(word)]
        with LOCK:
            return max(a, b) + BIAS + SHIFT.twice + lab_helper.SCALE + super().loss(outputs)
'''


def key_of_cell(text):
    namespace = {"__name__": "__main__"}
    exec(text, namespace)
    return keys.key(namespace["Mine"](data="forget", beta=0.1))


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("", "\n\n# again\n", False),
        ('"""Counts down."""', "", False),
        ("class Shift:", 'class Shift:\n    """Documented."""', False),
        ("max(a, b)", "max(\na,\nb)", False),
        ('"b"}, 1', '"b"}, 7', False),
        ("+ BIAS", "- BIAS", True),
        ("max(a, b)", "max(b, a)", True),
        ("= 2, {", "= 3, {", True),
        ('"b"}', '"c"}', True),
        ("[1.0]", "[1.5]", True),
        ("x+", "x*", True),
        ("step=1", "step=3", True),
        ("size = 5", "size = 6", True),
        ("size * 2", "size * 3", True),
        ("SHIFT = Shift()", "SHIFT = Shift(); SHIFT.size = 1", True),
    ],
)
def test_a_notebooks_class_is_keyed_by_its_code(write, old, new, counts):
    write("work/lab_helper.py", "SCALE = 2")
    assert old in CELL
    assert (key_of_cell(CELL.replace(old, new, 1)) != key_of_cell(CELL)) == counts


def test_a_notebooks_imports_count(write):
    write("work/lab_helper.py", "SCALE = 2")
    before = key_of_cell(CELL)
    write("work/lab_helper.py", "SCALE = 3")
    importlib.reload(sys.modules["lab_helper"])
    assert key_of_cell(CELL) != before


@dataclass(frozen=True)
class Holder:
    value: object


def test_a_function_in_a_field_is_keyed_by_what_it_does():
    first, same, other = (Holder(lambda x, by=by: x * by) for by in (2, 2, 3))
    assert keys.key(first) == keys.key(same) != keys.key(other)


def test_a_models_notes_are_not_part_of_it(model_folder, tmp_path):
    model = shutil.copytree(model_folder, tmp_path / "model")
    digests = [keys.folder_digest(model, tmp_path)]
    for name in ("README.md", "LICENSE", "notes.txt", ".gitattributes", "loss.png", "train.log", "manifest.json"):
        (model / name).write_text("text")
    assert keys.folder_digest(model, tmp_path) == digests[0]
    for name in ("merges.txt", "preprocessor_config.json", "chat_template.jinja", "modeling_notes.py"):
        (model / name).write_text("text")
        digests.append(keys.folder_digest(model, tmp_path))
    assert len(set(digests)) == 5
