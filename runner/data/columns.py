"""Which column of a user's file holds which part of an example."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

Part = Literal["question", "answer", "input", "messages", "text", "system", "history", "tools", "reasoning", "forget"]
Chosen = tuple[tuple[Part, str | None], ...]  # `dataset.columns`; None means that no column holds the part

# A part goes to the first of its names that the row has and that no part above it took.
USUAL_NAMES: dict[Part, tuple[str, ...]] = {
    "question": ("instruction", "question", "prompt", "query", "problem", "input", "inputs", "user", "human"),
    "answer": ("output", "completion", "response", "solution", "answer", "outputs", "targets", "target", "assistant"),
    "input": ("input",),
    "messages": ("messages", "conversations", "conversation", "contents"),
    "text": ("text", "content"),
    "system": ("system", "system_prompt", "system_message", "system_instruction", "systeminstruction"),
    "history": ("history",),
    "tools": ("tools", "functions"),
    "reasoning": ("reasoning_content",),
    "forget": ("forget",),
}
# The parts that a row needs in order to be read in each form, and those that it may have besides.
FORMS: dict[tuple[Part, ...], tuple[Part, ...]] = {
    ("messages",): ("system", "history", "tools", "reasoning", "forget"),
    ("question", "answer"): ("input", "system", "history", "tools", "reasoning", "forget"),
    ("text",): ("forget",),
}
# Names that some files give to a part of the prompt or the answer, and others to notes that the model never saw.
# Each has the part that it most often is.
DOUBTFUL: dict[str, Part] = {
    **dict.fromkeys(("context", "contexts", "passage", "document", "documents", "article", "story"), "input"),
    **dict.fromkeys(("background", "schema", "choices", "options", "instructions", "prefix", "suffix"), "input"),
    **dict.fromkeys(("reasoning", "thinking", "thought", "thoughts", "rationale", "explanation"), "reasoning"),
    **dict.fromkeys(("cot", "complex_cot", "chain_of_thought", "reasoning_trace", "analysis"), "reasoning"),
    **dict.fromkeys(("chosen", "answers", "responses", "reply", "continuation", "tool_calls"), "answer"),
    **dict.fromkeys(("developer", "persona", "preamble", "sys_prompt", "chat_template_kwargs"), "system"),
    "chat_history": "history",
    "available_tools": "tools",
}
DOUBTFUL_BESIDE_TEXT = ("label", "labels", "summary", "translation", "role")
MEDIA = ("image", "images", "image_url", "audio", "audios", "video", "videos")

KNOWN = frozenset(name for names in USUAL_NAMES.values() for name in names) | DOUBTFUL.keys() | set(MEDIA)
EXPECTED = "question/answer, prompt/completion, instruction/input/output, messages, conversations or text"


@dataclass(frozen=True)
class Layout:
    needed: tuple[Part, ...]  # a key of FORMS
    columns: Mapping[Part, str]
    unplaced: tuple[str, ...]  # other columns that the model may have seen
    settled: bool  # the user named the needed columns, so the unplaced ones are left out on purpose


def column_name(spelling: str) -> str:
    return "_".join(spelling.casefold().split())


@lru_cache(maxsize=1024)
def find_layout(names: tuple[str, ...], chosen: Chosen) -> Layout | None:
    named = {part: name for part, name in chosen if name is not None and name in names}
    refused = {part for part, name in chosen if name is None}
    found = dict(named)
    for part, usual in _usual_names(names).items():
        name = next((name for name in usual if name in names and name not in found.values()), None)
        if name and part not in found and part not in refused:
            found[part] = name
    complete = [needed for needed in FORMS if all(part in found for part in needed)]
    if not complete:
        return None
    needed = max(complete, key=lambda needed: any(part in named for part in needed))
    columns = {part: found[part] for part in (*needed, *FORMS[needed]) if part in found}
    doubtful = {*KNOWN, *named.values(), *(DOUBTFUL_BESIDE_TEXT if needed == ("text",) else ())}
    doubtful -= {"forget", *columns.values(), *(name for part in refused for name in _usual_names(names)[part])}
    unplaced = tuple(name for name in names if name in doubtful)
    return Layout(needed, columns, unplaced, settled=all(part in named for part in needed))


def _usual_names(names: tuple[str, ...]) -> dict[Part, tuple[str, ...]]:
    """With the names that mean a part only beside one other name."""
    if "instruction" in names:  # as in Dolly
        return USUAL_NAMES | {"input": ("input", "context")}
    if "labels" in names and KNOWN.intersection(names) - {"forget", *USUAL_NAMES["system"]} == {"text"}:
        return USUAL_NAMES | {"question": ("text",), "answer": ("labels",)}
    return USUAL_NAMES


def as_setting(columns: Mapping[Part, str]) -> str:
    """For messages. The quotes keep a shell from expanding the braces."""
    return f"'dataset.columns={{{','.join(f'{part}:{name}' for part, name in columns.items())}}}'"
