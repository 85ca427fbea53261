"""d3 as its publisher runs it: the stock Qwen3.5 backbone, left padding, batches of eight questions."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

from sr_export.reference.d3_media import Media
from sr_packs.d3 import prompt
from sr_packs.decisions.questions import Question
from sr_providers import Array

_BATCH_SIZE = 8


class Reference:
    """Transformers' model and the checkpoint's readout, whose probabilities a pack must match."""

    def __init__(self, directory: Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._directory = directory
        self.decision = json.loads((directory / "decision_config.json").read_bytes())
        self.tokenizer = transformers.Qwen2Tokenizer.from_pretrained(directory, padding_side="left")
        self.model = transformers.Qwen3_5Model.from_pretrained(
            directory, dtype=torch.float32, attn_implementation="sdpa"
        )
        self.readout = load_file(directory / "readout.safetensors")["weight"].float()

    def compute_probabilities(
        self,
        state: str,
        questions: Sequence[Question],
        images: Sequence[Image.Image] = (),
        videos: Sequence[Sequence[Image.Image]] = (),
        times: Sequence[Sequence[float]] = (),
    ) -> list[Array]:
        """Videos come already sampled. `times` has each one's frames' seconds, by default half a second apart."""
        codes = self.decision["codes"]
        temperature = self.decision.get("temperature", 1.0)
        if not times:
            times = [[frame / 2 for frame in range(len(video))] for video in videos]
        with torch.inference_mode():
            media = Media(self.model, self._directory, images, videos, times)
            head = prompt.HEAD + media.markup
            prompts = [head + prompt.user_turn(state, question, codes) + prompt.TAIL for question in questions]
            starts = range(0, len(prompts), _BATCH_SIZE)
            logits = torch.cat([self._compute_logits(prompts[start : start + _BATCH_SIZE], media) for start in starts])
        return [
            (row[: len(question.options)].double() / temperature).softmax(0).numpy()
            for row, question in zip(logits, questions, strict=True)
        ]

    def _compute_logits(self, prompts: list[str], media: Media) -> torch.Tensor:
        batch = self.tokenizer(prompts, add_special_tokens=False, padding=True, return_tensors="pt")
        mask = batch.attention_mask
        embeddings, positions = media.embed(batch.input_ids, mask)
        # Without a key mask, even one that is all true, SDPA would be causal.
        masks = {"full_attention": mask.bool()[:, None, None, :], "linear_attention": mask}
        output = self.model.language_model(
            inputs_embeds=embeddings, position_ids=positions, attention_mask=masks, use_cache=False
        )
        return output.last_hidden_state[:, -1] @ self.readout.T
