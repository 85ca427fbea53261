"""The grammar of a whole chat reply: free thoughts, and then calls or an answer, in llguidance's Lark syntax."""

import json

from sr_packs.chat import json_schema
from sr_packs.chat.reply_form import AFTER_THOUGHTS, END_THINK, THINK, ReplyForm
from sr_packs.chat.structured import Form
from sr_packs.errors import RequestError

_TERMINALS = (
    "TEXT: /(?s:.+)/",
    # Where a call has no tag, a brace is what begins it.
    r"PROSE: /\s*[^{\s](?s:.*)/",
)


def lark(form: ReplyForm, answer: Form | None) -> str:
    """`answer` is what the content must be. Without it, the content is free."""
    rules = [*_TERMINALS, f"answer: {_answer(form, answer)}"]
    if form.tools.callable:
        rules += _call_rules(form)
    if form.thoughts == "none":
        return "\n".join(["start: answer", *rules])
    return "\n".join([*_thinking_rules(form), *rules])


def _thinking_rules(form: ReplyForm) -> list[str]:
    opening = _tag(form, THINK) if form.thoughts == "possible" else ""
    if {THINK, END_THINK} <= form.tag_ids.keys():
        thoughts = f"thoughts: {opening} TEXT? {_tag(form, END_THINK)}"
    else:
        thoughts = f"thoughts[lazy]: {opening} TEXT? {_literal(END_THINK)}"
    optional = "?" if form.thoughts == "possible" else ""
    return [f"start: (thoughts {_literal(AFTER_THOUGHTS)}){optional} answer", thoughts]


def _answer(form: ReplyForm, answer: Form | None) -> str:
    opening = form.syntax.opening
    has_token = opening in form.tag_ids
    match form.tools.choice, answer:
        case "required", _:
            return "calls"
        case "none", Form():
            return answer.expression
        case "auto", Form() if has_token:
            return f"calls | {answer.expression}"
        case "auto", Form():
            raise RequestError(
                f"this model's calls cannot be told from the text that {answer.param} asks for; "
                "set tool_choice to none or required",
                param="tool_choice",
            )
        case "none", _ if not opening:
            return "PROSE?"
        case "none", _ if has_token:
            return "TEXT?"  # No text matches a tag's token.
        case "none", _:
            return f"UNTAGGED?\nUNTAGGED: TEXT & ~(TEXT? {_literal(opening)} TEXT?)"
    if not opening:
        return "PROSE? | calls"
    if has_token:
        return "TEXT? calls?"
    return f"TEXT? | up_to_tag from_tag\nup_to_tag[lazy]: TEXT? {_literal(opening)}"


def _call_rules(form: ReplyForm) -> list[str]:
    syntax = form.syntax
    if syntax.opening:
        opening = _tag(form, syntax.opening)
        more = f'("\\n" {opening} call)*' if form.tools.parallel else ""
        ending = f"{_literal(syntax.tail)} {_tag(form, syntax.closing)}"
    else:
        opening = f"{_tag(form, syntax.lead)}?" if syntax.lead in form.tag_ids else ""
        more = ""
        ending = _literal(syntax.tail)
    functions = [
        f"{_literal(syntax.head(tool.name))} {json_schema.fragment(tool.arguments_schema, f'{tool.place}.parameters')}"
        for tool in form.tools.callable
    ]
    return [
        f"calls: {opening} from_tag",
        f"from_tag: call {more}",
        f"call: function {ending}",
        f"function: {' | '.join(functions)}",
    ]


def _tag(form: ReplyForm, tag: str) -> str:
    return f"<[{form.tag_ids[tag]}]>" if tag in form.tag_ids else _literal(tag)


def _literal(text: str) -> str:
    return json.dumps(text)
