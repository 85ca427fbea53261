"""The packs that are made on this machine and taken to the other processors."""

import json
from functools import cache

import msgspec

import sr_export.cli
import sr_packs
from sr_learn.examples import Example
from sr_learn.labels.pipeline import LearnOptions, train_classifier
from sr_packs.chat.model import Generator
from sr_packs.manifest import KnownAnswer
from tests import students
from tests.samples import MINILM, REQUEST, SMOL
from tests.standins import chat, encoders
from tests.stored import write

_BOTH = ("float32", "int8")
_CHAT = (*_BOTH, "int4")
# By name, the precisions that each has.
STAND_INS = {
    **dict.fromkeys(("d3", "d3-portable", "t5", "vela3", "embedding", "reranker", "pii", "nli"), _BOTH),
    "omni": ("float32",),
    "qwen3-chat": _CHAT,
    "llama-chat": _CHAT,
    "labels": _BOTH,
    "student": _BOTH,
}
REAL_MODELS = {MINILM: _BOTH, SMOL: _CHAT}

_WRITERS = write.WRITERS | encoders.WRITERS | chat.WRITERS
# The built-in panel is slow on these. One request finds less drift, which can only narrow a tolerance.
_SHORT_PANELS = {"d3": REQUEST, MINILM: {"input": REQUEST["state"]}, SMOL: {"prompt": REQUEST["state"]}}
_LONG_TEXT = " ".join(students.TEXTS[:8])


class Workshop:
    """Makes each checkpoint and pack once, in one folder."""

    def __init__(self, folder, long_answers=True):
        self.folder = folder
        self.long_answers = long_answers
        self.checkpoint = cache(self._checkpoint)
        self.pack = cache(self._pack)

    def _checkpoint(self, name):
        return name if "/" in name else str(_WRITERS[name](self.folder / f"{name}.checkpoint"))

    def _pack(self, name, precision):
        target = self.folder / f"{name.rpartition('/')[2]}-{precision}"
        if name == "labels":
            examples = [Example(line, text, text.split()[0]) for line, text in enumerate(students.TEXTS)]
            return train_classifier(
                examples, target, LearnOptions(str(self.pack("embedding", precision)), threads=1)
            ).pack
        if name == "student":
            target.mkdir()
            return students.learn(target, self.pack("t5", "float32"), self.pack("embedding", precision))
        source = name.removesuffix("-portable")
        flags = self.export_flags(source, precision) + ([] if source == name else ["--target=portable"])
        if sr_export.cli.main([self.checkpoint(source), f"--output={target}", *flags]):
            raise RuntimeError(f"{name} cannot be exported in {precision}")
        if self.long_answers and name in STAND_INS:  # A real model would take minutes over one.
            _add_a_long_known_answer(target)
        return target

    def export_flags(self, name, precision):
        if precision == "float32":
            return []
        # Random weights magnify any rounding. Fitting it changes the weights, and none of the operators.
        flags = [f"--precision={precision}", "--accept-drift", "--calibration=none"]
        if name in _SHORT_PANELS:
            panel = self.folder / "panel.jsonl"
            panel.write_text(json.dumps(_SHORT_PANELS[name]))
            flags.append(f"--panel={panel}")
        return flags


def _add_a_long_known_answer(pack):
    """A pack's own request is too short to fill a kernel's tiles. This one is held to the same tolerance."""
    model = sr_packs.load(pack, threads=1)
    own = model.manifest.known_answers
    if not model.known_request:
        return
    if isinstance(model, Generator):
        request = {"prompt": _LONG_TEXT}
    elif "state" in model.known_request:
        request = {"state": _LONG_TEXT, "questions": students.QUESTIONS}
    else:
        request = {"text": _LONG_TEXT}
    long = KnownAnswer(model.probe(request), own[0].tolerance, request)
    msgspec.structs.replace(model.manifest, known_answers=[*own, long]).write(pack)
