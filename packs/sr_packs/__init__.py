"""Run exported models in this process. Only the names in `__all__` are public; docs/api.md lists their methods."""

from sr_packs.chat.model import Generator
from sr_packs.chat.params import BeamSearchParams, SamplingParams
from sr_packs.decisions.model import DecisionModel
from sr_packs.encoders.classifier import Classifier
from sr_packs.encoders.embedder import Embedder
from sr_packs.encoders.reranker import Reranker
from sr_packs.errors import PackError, QuestionError, RequestError
from sr_packs.loading import load

__all__ = [
    "BeamSearchParams",
    "Classifier",
    "DecisionModel",
    "Embedder",
    "Generator",
    "PackError",
    "QuestionError",
    "RequestError",
    "Reranker",
    "SamplingParams",
    "load",
]
