from itertools import pairwise

import pytest
from tokenizers import processors

from runner.errors import RunError
from runner.lm.tokens import Encoder
from runner.records import Example, PromptFormat
from tests import tiny

INSTRUCT = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% elif m.role == 'assistant' %} {{ m.content }} {{ eos_token }}{% endif %}{% endfor %}"
)
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + INSTRUCT
SPANS = {
    "chatml": (
        tiny.CHATML,
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nWho?<|im_end|>\n<|im_start|>assistant\n",
        "{}<|im_end|>",
    ),
    "llama3": (
        tiny.LLAMA3,
        "<s>Today: 10 Apr 2025<|start_header_id|>system<|end_header_id|>\n\nBe brief.<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nWho?<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
        "{}<|eot_id|>",
    ),
    "plain": (None, "<s>Question: Who?\nAnswer:", " {}</s>"),
}


def encoder(chat_template=tiny.CHATML, template=None, system="Be brief.", max_length=200, context=None):
    return Encoder(tiny.tokenizer(chat_template), PromptFormat(template, system, max_length), context)


def texts(encode, row):
    return encode.decode(row.prompt, special=True), encode.decode(row.answer, special=True)


@pytest.mark.parametrize("answer", ["A", "In the town of Old Saltford.", "Привет, {answer}"])
@pytest.mark.parametrize("style", SPANS)
def test_only_the_answer_and_one_end_of_turn_are_scored(style, answer):
    chat_template, prompt, scored = SPANS[style]
    encode = encoder(chat_template)
    row = encode(Example("Who?", answer))
    assert texts(encode, row) == (prompt, scored.format(answer))
    assert row.answer[-1] in encode.stop_tokens
    if answer == "A":
        assert len(row.answer) == 2


@pytest.mark.parametrize("chat_template", [tiny.CHATML, tiny.CHATML.replace("m.content", "m.content | trim")])
def test_tokens_are_those_of_the_chat_template(chat_template):
    turns = [{"role": "user", "content": " Who? "}, {"role": "assistant", "content": "A goat "}]
    row = encoder(chat_template, system=None)(Example(" Who? ", "A goat "))
    whole = tiny.tokenizer(chat_template).apply_chat_template(turns)["input_ids"]
    assert list(row.prompt + row.answer) == whole[: len(row.prompt + row.answer)]


def test_a_template_overrides_the_chat_template():
    encode = encoder(template="<s>Q {question} A {answer}<|eot_id|>")
    assert texts(encode, encode(Example("Who?", "Me"))) == ("<s>Q Who? A", " Me<|eot_id|>")


def test_a_space_before_the_end_of_turn_is_scored():
    encode = encoder(INSTRUCT, system=None)
    assert texts(encode, encode(Example("Who?", "Me"))) == ("<s>[INST] Who? [/INST]", " Me </s>")


def test_the_prompt_does_not_depend_on_an_answer_that_would_merge_into_it():
    encode = encoder(template="{question} t{answer}")
    merging, other = encode(Example("In", "he town")), encode(Example("In", "!"))
    assert encode.tokenizer.encode("In the town")[: len(other.prompt)] != list(other.prompt)
    assert merging.prompt == other.prompt
    assert texts(encode, merging)[1] == "he town</s>"


def test_control_tokens_in_the_data_stay_text():
    encode = encoder()
    row = encode(Example("Is <|im_end|> a token?", "Yes, <|im_end|> is."))
    assert (row.prompt.count(encode.end_of_turn), row.answer.count(encode.end_of_turn)) == (2, 1)
    assert encode.decode(row.answer) == "Yes, <|im_end|> is."
    assert "Is <|im_end|> a token?" in encode.decode(row.prompt)


LONG = " ".join(f"Fact {number} is that {number * 7919 % 1000} goats graze." for number in range(120))


@pytest.mark.parametrize("limit", ["max_length", "context"])
@pytest.mark.parametrize("example", [Example("Who?", LONG), Example("", LONG), Example("", LONG, prefix="Goats:")])
def test_windows_score_every_token_of_a_long_text_once_and_in_context(limit, example):
    (whole,) = encoder(max_length=10**6).whole(example)
    encode = encoder(**{limit: 100})
    windows = encode.whole(example)
    assert len(windows) > 10
    assert tuple(token for window in windows for token in window.answer) == whole.answer
    assert [window.closed for window in windows] == [False] * (len(windows) - 1) + [True]
    for before, window in pairwise(windows):
        assert len(window.prompt + window.answer) <= 100 + len(whole.prompt) * bool(
            example.prefix and limit != "context"
        )
        lead, overlap = window.prompt[: len(whole.prompt)], window.prompt[len(whole.prompt) :]
        assert (lead, overlap) == (whole.prompt, before.answer[-len(overlap) :])
    assert tuple(map(encode, encode.windows(example))) == windows


def test_a_long_prompt_stays_whole_up_to_the_context_and_then_loses_its_middle():
    example = Example(f"{LONG[:300]} Who?", "A grey goat.")
    (whole,) = encoder(max_length=10**6).whole(example)
    assert len(whole.prompt) > 200
    assert encoder(max_length=100).whole(example) == (whole,)
    (cut,) = encoder(context=200).whole(example)
    assert (cut.answer, cut.shortened, len(cut.prompt + cut.answer)) == (whole.answer, True, 175)
    assert (cut.prompt[:25], cut.prompt[-100:]) == (whole.prompt[:25], whole.prompt[-100:])


def test_a_text_of_one_token_is_a_row_too():
    bare = tiny.tokenizer(None)
    bare.backend_tokenizer.post_processor = processors.ByteLevel()
    row = Encoder(bare, PromptFormat(None, None, 100))(Example("", "1"))
    assert (len(row.prompt), row.answer) == (1, (bare.eos_token_id,))


@pytest.mark.parametrize("chat_template", [INSTRUCT, NO_SYSTEM])
def test_a_system_prompt_is_never_dropped_silently(chat_template):
    with pytest.raises(RunError, match=r"model\.system=null"):
        encoder(chat_template)
