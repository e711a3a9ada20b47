"""Turns and tools as OpenAI, Anthropic, ShareGPT and others write them, in the one form that chat templates read."""

from collections.abc import Iterator
from typing import Any

from runner.data.cells import as_json, as_text, is_blank, unpacked
from runner.data.columns import MEDIA, column_name
from runner.errors import RunError
from runner.records import Turn

# Other roles are refused, because many chat templates leave out a turn whose role they do not know.
ROLES = {
    **{role: role for role in ("system", "developer", "ipython", "environment")},
    **dict.fromkeys(("user", "human", "prompter", "input"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai", "bard", "bing", "output"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "call"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "tool_response", "tool_result"), "tool"),
}
ROLE_KEYS = ("role", "from")
CONTENT_KEYS = ("content", "value", "parts", "text", "refusal")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
TEXT_PARTS = ("text", "input_text", "output_text", "refusal")


def is_conversation(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and bool(first.keys() & ROLE_KEYS and first.keys() & {*CONTENT_KEYS, "tool_calls"})


def read_turns(value: Any, column: str) -> list[Turn]:
    items = [] if is_blank(value) else unpacked(value)
    if not isinstance(items, list):
        raise RunError(f"'{column}' must be a list of turns; if it is something else, set dataset.columns")
    return [
        turn for at, item in enumerate(items) for message in _messages(item, at, column) for turn in _turns(message)
    ]


def read_system(value: Any) -> str:
    """A system prompt can be text, a list of parts or a whole message."""
    message = value if isinstance(value, dict) else {"content": value}
    return "".join(turn.content for turn in _turns(message | {"role": "system"}))


def read_tools(value: Any, column: str) -> str:
    tools = [] if is_blank(value) else unpacked(value)
    tools = [unpacked(tool) for tool in tools] if isinstance(tools, list) else [tools]
    if not all(isinstance(tool, dict) for tool in tools):
        raise RunError(
            f"'{column}' must be a list of JSON schemas; to leave it out, set dataset.columns={{tools:null}}"
        )
    for at, tool in enumerate(tools):
        if "input_schema" in tool:  # Anthropic's
            function = {"parameters" if key == "input_schema" else key: field for key, field in tool.items()}
            tools[at] = {"type": "function", "function": function}
    return as_json(tools, column) if tools else ""


def _messages(item: Any, at: int, column: str) -> list[dict[str, Any]]:
    """One item of a list of turns as messages that each have a role."""
    match item:
        case str():  # the two sides take turns, as in LIMA
            return [{"role": "assistant" if at % 2 else "user", "content": item}]
        case [question, answer]:  # as in Alpaca's history
            return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        case dict():
            fields = {column_name(key): value for key, value in item.items() if value is not None}
            if fields.keys() & ROLE_KEYS:
                return [fields]
            if fields and fields.keys() <= ROLES.keys():  # an exchange such as {"human": ..., "assistant": ...}
                spoken = [role for role in ROLES if not is_blank(fields.get(role))]
                return [{"role": role, "content": fields[role]} for role in spoken]
    raise RunError(f"every turn of '{column}' needs a role and content")


def _turns(message: dict[str, Any]) -> Iterator[Turn]:
    """Usually one turn. Anthropic puts tools' results inside the user's message, and each becomes a turn."""
    fields = {key: value for key, value in message.items() if value not in (None, "", [], {})}
    if media := next((key for key in fields if key in MEDIA), None):
        raise RunError(f"a turn has '{media}', and only text can be unlearned")
    spelling = as_text(_take(fields, ROLE_KEYS), "role")
    role = ROLES.get(column_name(spelling))
    if not role:
        raise RunError(f"a turn has the role {spelling[:30]!r}: use system, user, assistant or tool")
    content = _take(fields, CONTENT_KEYS)
    if not message.keys() & CONTENT_KEYS and role not in ("assistant", "tool"):
        if role == "system" and not fields:  # a null system prompt is no system prompt
            return
        raise RunError(f"every turn needs a role and content, and a '{spelling}' turn has no content")
    thoughts = [as_text(_take(fields, REASONING_KEYS), "reasoning")]
    calls = _listed(unpacked(_take(fields, ("tool_calls", "function_call"))))
    if role == "call":
        role, content, calls = "assistant", None, calls + _listed(unpacked(content))
    if role == "tool" and isinstance(content, dict | list | bool | float) and not _are_parts(content):
        content = as_json(content, "content")

    texts: list[str] = []
    results: list[Turn] = []
    for part in _listed(content):
        match part:
            case {"type": "tool_use"}:
                calls.append({"id": part.get("id"), "name": part.get("name"), "arguments": part.get("input")})
            case {"type": "tool_result"}:
                result = {"role": "tool", "content": part.get("content"), "tool_call_id": part.get("tool_use_id")}
                results += _turns(result)
            case {"type": "thinking" | "reasoning" as kind} if part.keys() & {kind, "text"}:
                thoughts.append(as_text(part.get(kind, part.get("text")), kind))
            case {"text": text, "thought": True}:  # Gemini's
                thoughts.append(as_text(text, "text"))
            case dict() if part.get("type", "text") in TEXT_PARTS and part.keys() & CONTENT_KEYS:
                texts.append(as_text(_take(dict(part), CONTENT_KEYS), "text"))
            case dict():
                kind = str(part.get("type") or next(iter(part), ""))[:30]
                raise RunError(f"a turn has a part of type {kind!r}, and only text and tool use can be unlearned")
            case _:
                texts.append(as_text(part, "content"))
    yield from results
    if results and not texts:
        return
    if calls:
        fields["tool_calls"] = [_call(call) for call in calls]
    if fields.get("weight") == 1:
        del fields["weight"]
    text, reasoning = "".join(texts), "".join(thoughts)
    # A weight of 0 is how fine-tuning files mark a turn that must not be trained on.
    unscored = role == "assistant" and (fields.get("weight") == 0 or not (text.strip() or reasoning or calls))
    yield Turn(role, text, reasoning, as_json(dict(sorted(fields.items())), "turn") if fields else "", unscored)


def _call(call: Any) -> dict[str, Any]:
    call = unpacked(call)
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not function.get("name"):
        raise RunError("a tool call must be a JSON object with a name and arguments")
    arguments = _take(dict(function), ("arguments", "parameters", "args", "input")) or {}
    named = {"id": call["id"]} if call.get("id") is not None else {}
    return {**named, "type": "function", "function": {"name": function["name"], "arguments": unpacked(arguments)}}


def _are_parts(content: Any) -> bool:
    """Whether a tool's result is a list of parts, as opposed to data that may have a `type` of its own."""
    kinds = (*TEXT_PARTS, *MEDIA, "input_image", "input_audio")
    return isinstance(content, list) and all(isinstance(part, dict) and part.get("type") in kinds for part in content)


def _take(fields: dict[str, Any], keys: tuple[str, ...]) -> Any:
    """Removes and returns the first of these fields."""
    return next((fields.pop(key) for key in keys if key in fields), None)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list) else [value]
