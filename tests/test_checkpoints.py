"""Checkpoints go in as users have them, and come out whole. Right values come from transformers and PEFT alone."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from runner.errors import RunError
from runner.export.destination import RECEIPT, check_destination, export
from runner.export.job import ShipJob, needs_rounding
from runner.export.rounding import round_stochastically
from runner.lm.load import check_loadable, load_encoder, load_weights
from runner.lm.model import LanguageModel
from runner.lm.saving import copy_side_files, save_model
from runner.lm.spec import ModelSpec
from runner.records import Example, Tokens
from tests import tiny

IDS = torch.tensor([[5, 17, 230, 41, 9, 77]])
TEXT = {"vocab_size": tiny.VOCABULARY, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION |= {"image_size": 28, "patch_size": 14}
MULTIMODAL = {
    "llava": {"text_config": TEXT | {"model_type": "llama"}, "vision_config": VISION},
    "gemma3": {"text_config": TEXT, "vision_config": VISION, "mm_tokens_per_image": 4},
    "mistral3": {"text_config": TEXT | {"model_type": "mistral"}, "vision_config": VISION | {"head_dim": 8}},
    "qwen3_5": {
        "text_config": TEXT | {"layer_types": ["full_attention"] * 2},
        "vision_config": {
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_heads": 2,
            "out_hidden_size": 32,
        },
    },
}
MIXTURES = {
    "mixtral": {"num_local_experts": 3},
    "qwen2_moe": {"num_experts": 3, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}
    | {"num_hidden_layers": 3, "mlp_only_layers": [0]},
    "gpt_oss": {"num_local_experts": 3},
    "llama4_text": {"num_local_experts": 3, "intermediate_size_mlp": 48},
}


def build(kind):
    torch.manual_seed(0)
    if kind in MULTIMODAL:
        config, loader = hf.AutoConfig.for_model(kind, **MULTIMODAL[kind]), hf.AutoModelForImageTextToText
    elif kind in MIXTURES:
        config = hf.AutoConfig.for_model(kind, **TEXT | MIXTURES[kind], num_experts_per_tok=2)
        loader = hf.AutoModelForCausalLM
    else:
        return tiny.model(kind)
    return loader.from_config(config, attn_implementation="eager").eval()


def saved(folder, model, **options):
    model.save_pretrained(folder, **options)
    tiny.tokenizer().save_pretrained(folder)
    return folder


def resolve(path, tokenizer=None):
    return ModelSpec(str(path), "main", None, None, 256, False, tokenizer and str(tokenizer)).resolve(Path("unused"))


def tensors(folder):
    return {name: value for file in folder.glob("*.safetensors") for name, value in load_file(file).items()}


def names(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def as_bin(folder):
    """Turns safetensors into what older versions of transformers saved."""
    places = {}
    for file in sorted(folder.glob("*.safetensors")):
        new = folder / f"pytorch_{file.stem}.bin"
        torch.save(load_file(file), new)
        places |= dict.fromkeys(load_file(file), new.name)
        file.unlink()
    if (index := folder / "model.safetensors.index.json").exists():
        edit_json(index.rename(folder / "pytorch_model.bin.index.json"), weight_map=places)


@torch.no_grad()
def assert_same_logits(model, right):
    torch.testing.assert_close(model(input_ids=IDS).logits, right(input_ids=IDS).logits, atol=2e-4, rtol=0)


@torch.no_grad()
def nudged(start, folder, by=1e-4):
    """Stands in for a training stage. Returns the model that it saved."""
    model = load_weights(start, torch.float32)
    for parameter in model.get_decoder().parameters():
        parameter += by
    save_model(model.state_dict(), model.config, start, folder)
    copy_side_files(start, folder)
    return model


def shipped(stage, original, folder):
    ShipJob("ship", resolve(stage), resolve(original)).run(folder, None, None)
    return folder


def unlearned(runner, folder, *overrides):
    settings = ("finetune.epochs=0", "until=unlearn", "method=ga", "unlearn.max_steps=2", "unlearn.weight_decay=0.5")
    return Path(runner.run(f"model.path={folder}", *settings, *overrides)["stages"]["unlearn"]["path"])


# What goes in


@pytest.mark.parametrize("shard", ["1GB", "40KB"])
def test_pickled_weights_load_and_come_out_as_safetensors(tmp_path, shard):
    folder = saved(tmp_path / "in", tiny.model(), max_shard_size=shard)
    before = names(folder)
    as_bin(folder)
    assert_same_logits(load_weights(resolve(folder), torch.float32), tiny.model())
    nudged(resolve(folder), tmp_path / "out")
    assert names(tmp_path / "out") == before


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def with_code(folder):
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Trap(folder / "ran")}, folder / "pytorch_model.bin")


def without_a_shard(folder):
    (folder / "model.safetensors").unlink()
    tiny.model().save_pretrained(folder, max_shard_size="40KB")
    max(folder.glob("*.safetensors")).unlink()


def truncated_bin(folder):
    as_bin(folder)
    os.truncate(folder / "pytorch_model.bin", 30000)


def rewritten(change):
    return lambda folder: save_file(change(tensors(folder)), folder / "model.safetensors")


def configured(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def replaced_by(kind, **settings):
    return lambda folder: hf.AutoConfig.for_model(kind, **settings).save_pretrained(folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (with_code, "pickled code"),
        (without_a_shard, "lacks model-0000"),
        (truncated_bin, "are damaged"),
        (lambda folder: os.truncate(folder / "model.safetensors", 30000), "are damaged"),
        (lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs.github.com/"), "git lfs"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "model.gguf"), "has no weights"),
        (
            rewritten(lambda old: {name: old[name] for name in old if "up_proj" not in name}),
            "up_proj.* is missing",
        ),
        (rewritten(lambda old: {name: old[name].to(torch.int8) for name in old}), "quantised .*int8"),
        (configured(quantization_config={"quant_method": "gptq", "bits": 4}), r"quantised \(gptq\).*made from"),
        (configured(intermediate_size=8), "do not fit"),
        (configured(hidden_size="wide"), "hidden_size"),
        (configured(hidden_act="unheard_of"), "unheard_of"),
        (configured(model_type="unheard_of"), "unheard_of"),
        (configured(architectures=["LlamaForSequenceClassification"]), "not a causal"),
        *((replaced_by(kind), "not a causal") for kind in ("bert", "t5", "bart", "vit")),
    ],
)
def test_what_cannot_load_is_refused_without_loading(tmp_path, damage, message):
    damage(tiny.save(tmp_path))
    with pytest.raises(RunError, match=message):
        check_loadable(resolve(tmp_path))
    assert not (tmp_path / "ran").exists()


def adapter_on(base, folder, config, vocabulary=None, loader=hf.AutoModelForCausalLM):
    model = loader.from_pretrained(base, dtype=torch.float32, attn_implementation="eager")
    if vocabulary:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    adapted = peft.get_peft_model(model, config).eval()
    with torch.no_grad():
        for parameter in adapted.parameters():
            parameter += 0.05 * torch.randn_like(parameter) * parameter.requires_grad
    adapted.save_pretrained(folder)
    return adapted


def lora(targets=("q_proj", "down_proj"), **settings):
    return peft.LoraConfig(r=2, target_modules=list(targets), **settings)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("config", "vocabulary"),
    [
        pytest.param(lora(task_type="CAUSAL_LM"), None, id="lora"),
        pytest.param(lora(use_dora=True), None, id="dora"),
        pytest.param(lora(init_lora_weights="pissa"), None, id="pissa"),
        pytest.param(lora(["lm_head"]), None, id="on a tied head"),
        pytest.param(lora(["embed_tokens"]), 608, id="on resized embeddings"),
        pytest.param(lora(), 608, id="resized"),
        pytest.param(lora(modules_to_save=["embed_tokens", "lm_head"]), 608, id="modules to save"),
        pytest.param(lora(trainable_token_indices=[17, 604]), 608, id="trainable tokens"),
        pytest.param(peft.IA3Config(target_modules=["v_proj"], feedforward_modules=[]), None, id="ia3"),
        pytest.param(peft.LoHaConfig(r=2, target_modules=["v_proj"]), None, id="loha"),
        pytest.param(peft.OFTConfig(oft_block_size=8, target_modules=["v_proj"]), None, id="oft"),
    ],
)
def test_an_adapter_alone_is_its_base_with_the_adapter_on(tmp_path, config, vocabulary):
    base = saved(tmp_path / "base", tiny.model().bfloat16())
    right = adapter_on(base, tmp_path / "adapter", config, vocabulary)
    start = resolve(tmp_path / "adapter")
    check_loadable(start)
    assert_same_logits(nudged(start, tmp_path / "stage", by=0), right)
    assert_same_logits(hf.AutoModelForCausalLM.from_pretrained(tmp_path / "stage"), right)
    model = hf.AutoModelForCausalLM.from_pretrained(shipped(tmp_path / "stage", start.path, tmp_path / "out"))
    assert (model.dtype, model.config.vocab_size) == (torch.bfloat16, vocabulary or tiny.VOCABULARY)
    assert model.config.tie_word_embeddings == torch.equal(model.lm_head.weight, model.model.embed_tokens.weight)
    assert {tensor.dtype for tensor in tensors(tmp_path / "out").values()} == {torch.bfloat16}
    assert names(tmp_path / "out") == names(base)


@pytest.mark.parametrize("loader", [hf.AutoModelForCausalLM, hf.AutoModelForImageTextToText])
def test_an_adapter_on_either_class_of_a_multimodal_model(tmp_path, loader):
    base = saved(tmp_path / "base", build("qwen3_5"))
    right = adapter_on(base, tmp_path / "adapter", lora(), loader=loader)
    nudged(resolve(tmp_path / "adapter"), tmp_path / "stage", by=0)
    assert_same_logits(loader.from_pretrained(tmp_path / "stage"), right)


def test_an_adapter_is_pinned_with_its_base_and_prefers_its_own_tokenizer(tmp_path):
    base, adapter = tiny.save(tmp_path / "base"), tmp_path / "adapter"
    adapter_on(base, adapter, lora())
    assert load_encoder(resolve(adapter)).tokenizer.chat_template == tiny.CHATML
    tiny.tokenizer(tiny.LLAMA3).save_pretrained(adapter)
    before = resolve(adapter)
    assert load_encoder(before).tokenizer.chat_template == tiny.LLAMA3
    stage = replace(before, path=str(tmp_path / "stage"))  # as later stages name it
    assert_same_logits(nudged(before, tmp_path / "stage"), load_weights(stage, torch.float32))
    assert load_encoder(stage).tokenizer.chat_template == tiny.LLAMA3
    tiny.save(base, seed=1)
    assert resolve(adapter).content != before.content


@pytest.mark.parametrize(
    ("config", "changes", "message"),
    [
        (peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), {}, "virtual tokens"),
        (lora(task_type="CAUSAL_LM", alora_invocation_tokens=[5]), {}, "cannot be merged"),
        (lora(), {"task_type": "SEQ_CLS"}, "SEQ_CLS"),
        (lora(), {"r": 3}, "size mismatch"),
        (lora(), {"target_modules": ["q_proj"]}, "down_proj"),
        (lora(), {"target_modules": ["q_proj", "down_proj", "k_proj"]}, "k_proj"),
        (lora(), {"base_model_name_or_path": "/moved/away"}, "needs its base model.*base_model_name_or_path"),
        (lora(), {"base_model_name_or_path": None}, "names no base model"),
    ],
)
def test_an_adapter_that_cannot_merge_is_refused_early(tmp_path, model_folder, config, changes, message):
    adapter_on(model_folder, tmp_path, config)
    edit_json(tmp_path / "adapter_config.json", **changes)
    with pytest.raises(RunError, match=message):
        check_loadable(resolve(tmp_path))


def test_an_adapter_and_its_base_on_the_hub(tmp_path, monkeypatch):
    commit = "c" * 40
    base, adapter = (tmp_path / f"models--town--{name}/snapshots/{commit}" for name in ("base", "adapter"))
    right = adapter_on(tiny.save(base), adapter, lora())
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="town/base")
    for snapshot in (base, adapter):
        (snapshot.parents[1] / "refs").mkdir()
        (snapshot.parents[1] / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    start = resolve("town/adapter")
    assert start.content == f"town/adapter@{commit}+town/base@{commit}"
    check_loadable(start)
    assert_same_logits(nudged(start, tmp_path / "stage", by=0), right)
    assert names(tmp_path / "stage") == names(base)


@pytest.mark.parametrize("kind", MULTIMODAL)
def test_a_multimodal_model_is_scored_by_its_text_part(tmp_path, kind):
    right = build(kind)
    model = LanguageModel(load_weights(resolve(saved(tmp_path, right)), torch.float32), torch.device("cpu"))
    model.choose_route()
    assert model.packed or kind == "qwen3_5"  # which does not take a custom attention
    logits = model([Tokens((5, 17, 230), (41, 9, 77))])
    torch.testing.assert_close(logits, right(input_ids=IDS).logits[0, 2:5], atol=2e-4, rtol=0)


def test_a_processors_template_is_used_though_it_reads_only_parts(tmp_path):
    template = tiny.CHATML.replace("m.content", "m.content | selectattr('text') | map(attribute='text') | join")
    (saved(tmp_path, build("llava")) / "chat_template.jinja").unlink()
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    encode = load_encoder(resolve(tmp_path))
    prompt = encode.decode(encode(Example("Who?", "The clerk")).prompt, special=True)
    assert prompt.endswith("<|im_start|>user\nWho?<|im_end|>\n<|im_start|>assistant\n")


# What comes out


@pytest.mark.parametrize("kind", [*MULTIMODAL, *MIXTURES, "gpt2", "gpt_neox"])
def test_a_stage_has_the_inputs_names_and_all_that_it_did_not_load(tmp_path, kind):
    right = build(kind).bfloat16()
    folder = saved(tmp_path / "in", right)
    old = {name.removeprefix("transformer."): value for name, value in tensors(folder).items()}  # as GPT-2's own
    old |= {"mtp.fc.weight": torch.randn(3, 4).half(), "mtp.steps": torch.tensor(7)}
    save_file(old, folder / "model.safetensors")
    model = nudged(resolve(folder), tmp_path / "stage", by=0.01)
    new = tensors(tmp_path / "stage")
    assert new.keys() == old.keys()
    assert {value.dtype for value in new.values()} == {torch.float32, torch.int64}
    assert_same_logits(type(right).from_pretrained(tmp_path / "stage", attn_implementation="eager"), model)

    out = shipped(tmp_path / "stage", folder, tmp_path / "out")
    assert json.loads((out / "config.json").read_text()) == json.loads((folder / "config.json").read_text())
    for name, value in tensors(out).items():
        assert value.dtype == old[name].dtype
        if "lm_head" not in name and "embed_out" not in name:
            assert torch.equal(value, old[name]) == any(part in name for part in ("mtp", "visi", "visual", "projector"))


@pytest.mark.parametrize("kind", MIXTURES)
def test_lora_trains_experts(runner, tmp_path, kind):
    folder = saved(tmp_path / "model", build(kind))
    stage = unlearned(runner, folder, "unlearn.lora_rank=2")
    old, new = tensors(folder), tensors(stage)
    experts = [name for name in old if ".experts." in name and "bias" not in name]
    assert experts
    assert not any(torch.equal(old[name], new[name]) for name in experts)
    right = peft.AutoPeftModelForCausalLM.from_pretrained(stage / "adapter")
    assert_same_logits(hf.AutoModelForCausalLM.from_pretrained(stage), right)


def with_a_head_apart(folder):
    model = build("llava")
    saved(folder, model)
    edit_json(folder / "config.json", tie_word_embeddings=True)
    return ()


def with_an_adapter(folder):
    adapter_on(saved(folder.with_name("base"), build("mixtral")), folder, lora(["q_proj"]))
    return ("unlearn.lora_rank=2",)


@pytest.mark.parametrize("prepare", [with_a_head_apart, with_an_adapter])
@pytest.mark.slow
def test_zero3_saves_what_one_process_does(runner, tmp_path, prepare):
    folder = tmp_path / "model"
    settings = prepare(folder)
    stage = unlearned(runner, folder, *settings)
    one = tensors(stage)
    shutil.rmtree(stage)
    sharded = tensors(unlearned(runner, folder, *settings, "engine=zero3", "engine.ranks=2"))
    assert sharded.keys() == one.keys()
    assert max(float((sharded[name] - one[name]).abs().mean()) for name in one) < 2e-5
    assert not json.loads((stage / "config.json").read_text())["tie_word_embeddings"]
    assert all(torch.equal(value, sharded[name]) for name, value in tensors(folder).items() if "vision" in name)


def test_files_go_with_the_model_but_old_weights_and_data_do_not(tmp_path):
    folder = tiny.save(tmp_path / "in")
    kept = ["LICENSE", "README.md", "modeling_town.py", "special_tokens_map.json", "preprocessor_config.json"]
    kept += ["additional_chat_templates/tools.jinja", "assets/logo.png", "notes.cfg"]
    left = ["pytorch_model.bin", "pytorch_model.bin.index.json", "consolidated.safetensors", "q4.GGUF", "optimizer.pt"]
    left += ["onnx/model.onnx", "original/model.pth", "original/README.md", "checkpoint-5/README.md", "train.jsonl"]
    left += ["adapter/adapter_config.json", "data/people.txt", "manifest.json", ".git/config"]
    for name in kept + left:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("{}")
    (folder / "weights.unheard_of").write_bytes(bytes(range(256)))
    (folder / "rows.json").write_text('[{"question": "Who?"}]')
    nudged(resolve(folder), tmp_path / "stage")
    assert names(tmp_path / "stage") == names(folder) - {*left, "weights.unheard_of", "rows.json"}


def test_another_models_tokenizer_replaces_all_of_the_inputs(tmp_path):
    folder, other = tiny.save(tmp_path / "in"), tiny.save(tmp_path / "other", "gpt2")
    (folder / "special_tokens_map.json").write_text('{"eos_token": "<|eot_id|>"}')
    (other / "LICENSE").write_text("Not this model's")
    tiny.tokenizer(tiny.LLAMA3).save_pretrained(other)
    nudged(resolve(folder, tokenizer=other), tmp_path / "stage")
    tokenizer = hf.AutoTokenizer.from_pretrained(tmp_path / "stage")
    assert (tokenizer.eos_token, tokenizer.chat_template) == ("</s>", tiny.LLAMA3)
    assert not (tmp_path / "stage/LICENSE").exists()


# Shipping


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("start", [1.0, -1.0, 0.0, 0.75])
@pytest.mark.parametrize("direction", [-1, 1])
def test_rounding_keeps_a_small_step_on_average(dtype, start, direction):
    here = torch.tensor(start, dtype=dtype)
    gap = float(here.nextafter(here + direction)) - start
    rounded = round_stochastically(torch.full((40000,), start + gap / 8), dtype, seed=3).double()
    assert set(rounded.tolist()) == {start, start + gap}
    assert float(rounded.mean() - start) / gap == pytest.approx(1 / 8, rel=0.05)


def test_rounding_is_pinned_and_leaves_exact_values_alone(monkeypatch):
    monkeypatch.setattr("runner.export.rounding.VALUES_AT_ONCE", 5)
    rounded = round_stochastically(torch.full((12,), 1 + 2**-8), torch.bfloat16, seed=0)
    assert (rounded > 1).nonzero().flatten().tolist() == [1, 2, 3, 11]
    exact = torch.tensor([0.0, -0.0, 65504.0, -65504.0, 2**-24, 0.5]).half()
    assert torch.equal(round_stochastically(exact.float(), torch.float16, 0).view(torch.int16), exact.view(torch.int16))


def test_shipping_keeps_the_update_the_shards_and_tied_copies(tmp_path):
    model = tiny.model().bfloat16()
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())  # stored twice, as in a .bin file
    folder = saved(tmp_path / "in", model, max_shard_size="20KB")
    nudged(resolve(folder), tmp_path / "stage", by=5e-5)
    out, again = (shipped(tmp_path / "stage", folder, tmp_path / name) for name in ("out", "again"))
    assert names(out) == names(folder)
    for file in folder.glob("*.safetensors"):
        assert load_file(out / file.name).keys() == load_file(file).keys()
        assert (out / file.name).read_bytes() == (again / file.name).read_bytes()
    old, new = tensors(folder), tensors(out)
    assert torch.equal(new["lm_head.weight"], new["model.embed_tokens.weight"])
    moved = torch.cat([(new[name].float() - old[name].float()).flatten() for name in old])
    assert float(moved.mean()) == pytest.approx(5e-5, rel=0.1)


def test_a_weight_too_large_for_fp16_is_refused(tmp_path):
    folder = saved(tmp_path / "in", tiny.model().half())
    nudged(resolve(folder), tmp_path / "stage", by=7e4)
    with pytest.raises(RunError, match="float16 cannot hold"):
        shipped(tmp_path / "stage", folder, tmp_path / "out")


def test_only_16_bit_inputs_need_rounding_and_telling_needs_no_torch(tmp_path):
    dtypes = [torch.float32, torch.bfloat16, torch.float16] * 2
    folders = [saved(tmp_path / str(number), tiny.model().to(dtype)) for number, dtype in enumerate(dtypes)]
    for folder in folders[3:]:
        as_bin(folder)
    assert [needs_rounding(resolve(folder)) for folder in folders] == [False, True, True] * 2
    program = """
import sys
from runner.export import destination, job
from runner.records import Checkpoint
assert all(job.needs_rounding(Checkpoint(path, "", None)) for path in sys.argv[1:])
assert not {"torch", "transformers"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program, *folders[4:], folders[1]], check=True, cwd=Path(__file__).parents[1])


@pytest.fixture
def places(tmp_path, model_folder):
    stage = shutil.copytree(model_folder, tmp_path / "cache/unlearn-1")
    for name in ("curves.jsonl", "manifest.json", "adapter/README.md", "adapter/adapter_model.safetensors", "resume/x"):
        (stage / name).parent.mkdir(exist_ok=True)
        (stage / name).write_text("{}")
    (stage / "model.safetensors").chmod(0o600)
    inputs = [resolve(model_folder)]
    return SimpleNamespace(
        input=inputs[0],
        stage=stage,
        out=tmp_path / "new/out",
        check=lambda path: check_destination(path, inputs, stage.parent),
    )


def test_an_export_is_a_plain_copy_that_the_next_one_replaces(places, model_folder):
    for seed in (1, 2):
        tiny.model(seed=seed).save_pretrained(places.stage)
        places.check(places.out)
        export(resolve(places.stage), places.input, places.out)
        assert_same_logits(hf.AutoModelForCausalLM.from_pretrained(places.out), tiny.model(seed=seed))
    assert names(places.out) == names(model_folder) | {RECEIPT}
    assert list(places.out.parent.iterdir()) == [places.out]
    (usual := places.out.with_name("usual")).touch()
    assert {(file.lstat().st_mode, file.stat().st_nlink) for file in places.out.iterdir()} == {
        (usual.stat().st_mode, 1)
    }


@pytest.mark.parametrize("name", ["mine.txt", "config.json", RECEIPT])
def test_an_export_that_the_user_changed_is_never_replaced(places, name):
    export(resolve(places.stage), places.input, places.out)
    (places.out / name).write_text("mine")
    for attempt in (places.check, lambda path: export(resolve(places.stage), places.input, path)):
        with pytest.raises(RunError, match="move them away"):
            attempt(places.out)
    assert (places.out / name).read_text() == "mine"
    assert list(places.out.parent.iterdir()) == [places.out]


def test_destinations_that_are_refused(places, tmp_path, model_folder):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(model_folder)
    refused = {"file": "is a file", "file/out": "not a folder", "link": "input model", "link/out": "input model"}
    for name, message in (refused | {"cache/out": "the cache", ".": "the cache"}).items():
        with pytest.raises(RunError, match=message):
            places.check(tmp_path / name)


def test_a_failed_export_leaves_the_earlier_one(places, monkeypatch):
    def full(source, target):
        raise OSError("No space left on device")

    export(resolve(places.stage), places.input, places.out)
    monkeypatch.setattr(shutil, "copyfile", full)
    with pytest.raises(RunError, match="No space left"):
        export(resolve(places.stage), places.input, places.out)
    assert list(places.out.parent.iterdir()) == [places.out]
    places.check(places.out)
