"""T5 in Transformers, scoring one option at a time."""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

from sr_packs.decisions.questions import Question
from sr_packs.t5 import prompt
from sr_providers import Array


class Reference:
    """Transformers' T5, whose probabilities a pack must match."""

    def __init__(self, directory: Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
        self.model = transformers.T5ForConditionalGeneration.from_pretrained(directory, dtype=torch.float32)

    def compute_probabilities(self, state: str, questions: Sequence[Question]) -> list[Array]:
        with torch.inference_mode():
            return [self._score_options(state, question).double().softmax(0).numpy() for question in questions]

    def _score_options(self, state: str, question: Question) -> torch.Tensor:
        encoded = self.model.encoder(**self.tokenizer(prompt.render(state, question), return_tensors="pt"))
        scores = []
        for response in prompt.replies(question):
            labels = self.tokenizer(response, return_tensors="pt").input_ids
            scores.append(-self.model(encoder_outputs=encoded, labels=labels).loss * labels.numel())
        return torch.stack(scores)
