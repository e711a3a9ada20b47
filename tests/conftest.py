import os
import sys
from pathlib import Path

import pytest
import torch
from absl.logging import get_absl_handler

from tests import tiny
from tests.exams import invented_exams
from tests.runs import Runner

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", OMP_NUM_THREADS="1")
if not os.environ.get("UNLEARN_TEST_ON_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # two ranks would need two GPUs
torch.set_num_threads(1)  # tiny models gain nothing from threads, and test files run side by side
# rouge_score brings this handler. When Hydra resets logging, it would close pytest's captured stream.
get_absl_handler().python_handler.setStream(sys.__stderr__)


@pytest.fixture(autouse=True)
def own_wandb_service():
    """Or the programs that later tests start would inherit it, with the runs that it still holds."""
    yield
    if "WANDB_SERVICE" in os.environ:
        sys.modules["wandb"].teardown()


def real_folder(name):
    if not os.environ.get(name):
        pytest.skip(f"{name} is not set")
    return Path(os.environ[name]).resolve()


@pytest.fixture(scope="session")
def real_data():
    return real_folder("UNLEARN_DATA_ROOT")


@pytest.fixture(scope="session")
def expected():
    return real_folder("UNLEARN_EXPECTED")


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def runner(tmp_path, model_folder, monkeypatch):
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "wandb-data"))
    return Runner(tmp_path, model_folder)


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    tiny.model("gpt2").save_pretrained(folder)
    tiny.tokenizer(None).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def exams(tmp_path_factory):
    return invented_exams(tmp_path_factory.mktemp("exams"))
