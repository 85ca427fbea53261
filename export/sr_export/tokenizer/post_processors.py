"""Post-processors, which put special tokens around a text or a pair."""

import json

from tokenizers import Tokenizer, models, processors

from sr_export.tokenizer.files import Step

Special = tuple[str, int]  # A token's text and id.


def build_template(single: str, pair: str, **specials: Special) -> processors.PostProcessor:
    """The patterns name tokens by their keywords, since a token's own text may hold a space or a colon."""
    special_tokens = [{"id": key, "ids": [token_id], "tokens": [text]} for key, (text, token_id) in specials.items()]
    return processors.TemplateProcessing(single, pair, special_tokens)


def from_json(step: Step) -> processors.PostProcessor:
    # The library parses a post-processor only as a part of a tokenizer.
    container = json.loads(Tokenizer(models.BPE()).to_str()) | {"post_processor": step}
    parsed: processors.PostProcessor = Tokenizer.from_str(json.dumps(container)).post_processor
    return parsed


def drop_types(tokenizer: Tokenizer) -> None:
    """A model that is given no token types takes them all as 0, in the second text of a pair too."""
    tokenizer.post_processor = from_json(_clear_type_ids(json.loads(tokenizer.post_processor.__getstate__())))


def _clear_type_ids(step: Step) -> Step:
    if step["type"] == "Sequence":
        return step | {"processors": list(map(_clear_type_ids, step["processors"]))}
    if step["type"] == "BertProcessing":
        processor = build_template("cls $A sep", "cls $A sep $B sep", cls=step["cls"], sep=step["sep"])
        return dict(json.loads(processor.__getstate__()))
    if step["type"] == "TemplateProcessing":
        for item in [*step["single"], *step["pair"]]:
            (fields,) = item.values()
            fields["type_id"] = 0
    return step
