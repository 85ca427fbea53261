"""Comparing a chat model's prompts and log-probabilities with those of Transformers."""

import logging
from typing import Any

import numpy as np
import torch
import transformers

from sr_export.checkpoint import Checkpoint
from sr_export.reference import loading
from sr_export.reference.tolerance import check_tolerance, make_mismatch_error
from sr_packs.chat.model import Generator
from sr_packs.chat.sampler import log_softmax

log = logging.getLogger(__name__)

_TOLERANCE = 1e-3
_COMPARED_TOKENS = 32
_TEXTS = ("Hello", " 東京  🙂 Café:\ta@example.com 2026\n", "The parcel is late and nobody answers my mail. " * 60)


def compare_with_reference(checkpoint: Checkpoint, model: Generator) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with loading.open_base_directory(checkpoint) as directory:
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
        reference = loading.load_model(transformers.AutoModelForCausalLM, checkpoint, directory)
    max_difference = 0.0
    for text in _TEXTS:
        text = text[: model.max_input_tokens // 2]
        request = model.asking(text)
        (ids,) = model.prompts(request)
        (prompt_ids,) = model.prompts({"prompt": text})
        if (ids, prompt_ids) != (_tokenize_request(tokenizer, request), _tokenize_request(tokenizer, {"prompt": text})):
            raise make_mismatch_error(f"the pack tokenizes {text[:40]!r} unlike Transformers")
        with torch.inference_mode():
            expected = reference(torch.tensor([ids]), logits_to_keep=_COMPARED_TOKENS).logits[0].numpy()
        difference = np.abs(log_softmax(model.forward([ids], _COMPARED_TOKENS)[0]) - log_softmax(expected)).max()
        check_tolerance(_TOLERANCE, difference, "log-probabilities", repr(text[:40]))
        max_difference = max(max_difference, difference)
    log.info("The pack agrees with Transformers within %.1e on %d prompts", max_difference, len(_TEXTS))


def _tokenize_request(tokenizer: Any, request: dict[str, Any]) -> list[int]:
    if "prompt" in request:
        return list(tokenizer(request["prompt"]).input_ids)
    return list(tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True, return_dict=False))
