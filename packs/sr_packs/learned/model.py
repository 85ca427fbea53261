"""What every learned pack has: the embedder's graphs, its prompt, and the arrays of the heads."""

from pathlib import Path
from typing import ClassVar

from sr_packs.encoders.model import EncoderModel
from sr_packs.encoders.settings import EncoderSettings
from sr_packs.learned.heads import read_arrays
from sr_packs.manifest import Manifest
from sr_packs.model import LoadOptions
from sr_packs.tokenizer import Frame, Tokenizer
from sr_providers import Runtime


class LearnedSettings(EncoderSettings, frozen=True, kw_only=True):
    embedder: str  # Its name.
    prompt: str = ""  # What the embedder reads before each text.


class LearnedModel(EncoderModel):
    """`forward` gives the embedder's vector of each row. A subclass reads `unit` of it with its heads."""

    settings_type: ClassVar[type[EncoderSettings]] = LearnedSettings

    def __init__(self, folder: Path, manifest: Manifest, runtime: Runtime, options: LoadOptions) -> None:
        super().__init__(folder, manifest, runtime, options)
        assert isinstance(self.settings, LearnedSettings)
        frame_with_prompt(self.tokenizer, self.settings.prompt)
        self.arrays = read_arrays(folder)


def frame_with_prompt(tokenizer: Tokenizer, prompt: str) -> None:
    """Count a prompt among the special tokens, so that it opens every window of a text and is in no n-gram."""
    single, pair = tokenizer.frames
    start = next(index for index, (_, _, part) in enumerate(single.places) if part is not None)
    kind = single.places[start][1]
    added = [(token, kind, None) for token in tokenizer.text(prompt.rstrip())]
    tokenizer.frames = (Frame((*single.places[:start], *added, *single.places[start:])), pair)
