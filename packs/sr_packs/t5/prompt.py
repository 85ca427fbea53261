"""The multiple-choice wording on which Flan models were tuned."""

from sr_packs.decisions.questions import Question, text_of


def replies(question: Question) -> list[str]:
    """The text that is scored for each option."""
    if question.type == "noul":
        return ["no", "yes"]
    if question.type == "score":
        return [text_of(level) for level in question.options.values() if level is not None]
    return list(question.options)


def render(state: str, question: Question) -> str:
    lines = [state, "", text_of(question.instructions or "Which option fits best?"), "OPTIONS:"]
    for reply, description in zip(replies(question), question.options.values(), strict=True):
        lines.append(f"- {reply}: {text_of(description)}" if description and question.type != "score" else f"- {reply}")
    return "\n".join(lines)
