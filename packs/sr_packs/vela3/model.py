"""Running vela3. The lower layers are shared: an adapter's low-rank changes to them are inputs, read from its file."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from sr_packs import packing
from sr_packs.decisions.job import DecisionJob
from sr_packs.decisions.model import DecisionModel, Roles
from sr_packs.decisions.questions import read_state
from sr_packs.embedding_table import EmbeddingTable
from sr_packs.errors import QuestionError, RequestError, brief
from sr_packs.manifest import Manifest
from sr_packs.media import Media
from sr_packs.model import LoadOptions, check_characters, check_tokens, in_groups
from sr_packs.vela3 import questions as reading
from sr_packs.vela3.parts import Parts
from sr_packs.vela3.planner import RowPlanner
from sr_packs.vela3.rows import Vela3Row
from sr_packs.vela3.settings import Vela3Settings
from sr_providers import Array, Graph, Runtime, Tensor

ADAPTER = "adapter_"  # How the name of an adapter's graph starts.
LORA = "lora."  # How the name of an input that an adapter fills starts.

_SCAN_WINDOWS = 4


class Vela3Model(DecisionModel):
    """Answers choices, sets and spans with one backbone, and an adapter for each trained task."""

    graphs_on_demand = (ADAPTER,)
    question_types = reading.TYPES

    def __init__(self, folder: Path, manifest: Manifest, runtime: Runtime, options: LoadOptions) -> None:
        super().__init__(folder, manifest, runtime, options)
        self.settings = msgspec.convert(manifest.settings, Vela3Settings)
        self._embeddings = EmbeddingTable(folder)
        self._scan_tokens = _SCAN_WINDOWS * self.settings.package.span.window.max_len
        self._lora_inputs = cache(self._read_lora_inputs)

    def describe(self) -> dict[str, Any]:
        card = super().describe()
        span = self.settings.package.span
        card["limits"] |= {
            "max_scan_tokens": self._scan_tokens,
            "truncate_tokens": min(span.window.max_len, self.max_input_tokens),
        }
        return card | {"presets": [name for name in reading.PRESETS if name in span.schemas]}

    def build_job(
        self, state: object, questions: Mapping[str, Any], media: Media, roles: Roles, scan: int | None
    ) -> DecisionJob:
        if scan is not None and scan > self._scan_tokens:
            raise RequestError(f"max_tokens is {scan}; give at most {self._scan_tokens}", param="options.max_tokens")
        plain = "" if state is None else reading.compact(read_state(state))
        parts = Parts.of(state, roles)
        job = DecisionJob(questions)
        groups: dict[object, dict[str, reading.Routed]] = {}  # The questions that share rows.
        for key, fields in questions.items():
            try:
                question = reading.read(fields, parts, self.settings)
                _check_answer_ids(key, question, questions)
            except QuestionError as error:
                job.fail(key, error)
                continue
            job.questions[key] = question
            groups.setdefault(question.sharing or key, {})[key] = question
        texts = [plain, *parts.texts.values()]
        check_characters(
            [*map(len, texts), *(question.characters for question in job.questions.values())], self._scan_tokens
        )
        # What fits in one window needs no scan, so a budget never counts as less than that.
        budget = max(scan or self._scan_tokens, self.settings.package.span.window.max_len)
        planner = RowPlanner(self.settings, self.tokenizer, plain, parts, self.max_input_tokens, budget)
        tokens = 0
        for group in groups.values():
            try:
                for row in planner.add(job, group):
                    tokens += row.tokens
                    check_tokens(tokens)
                    # Opened here, where a failure costs no other request its answer.
                    self.graph(self.settings.networks[row.file].graph)
            except QuestionError as error:
                for key in group:
                    job.fail(key, error)
        return job

    def forward(self, rows: Sequence[Vela3Row]) -> list[Array]:
        def run(group: list[Vela3Row]) -> list[Array]:
            return self._run(self.graph(self.settings.networks[group[0].file].graph), group)

        return in_groups(rows, lambda row: row.file, run)

    def probe_graph(self, name: str, graph: Graph) -> list[float]:
        file = next(file for file, network in self.settings.networks.items() if network.graph == name)
        ids = list(self.settings.markers.values())
        (logits,) = self._run(graph, [Vela3Row(file, ids, [1, 2], [0, 0], (3, len(ids)), [3, 4])])
        return list(map(float, logits.ravel()))

    def _run(self, network_graph: Graph, rows: Sequence[Vela3Row]) -> list[Array]:
        spans = packing.spans([row.tokens for row in rows])

        def places(by_row: Iterable[list[int]]) -> Array:
            """Places within rows, as places in the packed batch. A graph takes no empty input."""
            packed = []
            for row_places, (start, _) in zip(by_row, spans, strict=True):
                packed += [start + place for place in row_places]
            return np.array(packed or [0], np.int64)

        pools = [(start + row.pool[0], start + row.pool[1]) for row, (start, _) in zip(rows, spans, strict=True)]
        inputs: dict[str, Array | Tensor] = {
            "hidden": self._embeddings[list(chain.from_iterable(row.ids for row in rows))],
            "positions": np.concatenate([np.arange(row.tokens) for row in rows]),
            "blocks": packing.bounded_blocks(spans),
            "near_blocks": packing.near_blocks(spans, self.settings.reach),
            "means": np.pad(packing.means(pools), [(0, 0), (0, spans[-1][1] - pools[-1][1])]),
            "rows_of_marks": np.arange(len(rows)).repeat([len(row.marks) for row in rows]),
            "marks": places(row.marks for row in rows),
            "askers": places(row.askers for row in rows),
            "words": places(row.words for row in rows),
            **self._lora_inputs(rows[0].file),
        }
        for graph in self._shared_graphs(rows[0].file):
            inputs["hidden"] = graph.run_on_device(inputs)["next.hidden"]
        outputs = network_graph.run(inputs)
        marks = packing.spans([len(row.marks) for row in rows])
        if "logits" in outputs:
            return [outputs["logits"][start:end, 0] for start, end in marks]
        by_row = zip(packing.spans([len(row.words) for row in rows]), marks, strict=True)
        return [
            outputs["word_vectors"][slice(*words)] @ outputs["label_vectors"][slice(*labels)].T
            for words, labels in by_row
        ]

    def _shared_graphs(self, file: str) -> list[Graph]:
        """The backbone's stages that run before a network's own layers."""
        first_own = self.settings.networks[file].first_own
        return [self.graph(f"layers_{stage}") for stage in self.settings.stages if stage <= first_own]

    def _read_lora_inputs(self, file: str) -> dict[str, Array]:
        """An adapter's LoRA matrices. Its file holds them end to end, in the order of the graphs' inputs."""
        network = self.settings.networks[file]
        shapes = {}
        for graph in self._shared_graphs(file):
            for name, axes in graph.input_shapes.items():
                if name.startswith(LORA):
                    shapes[name] = [(network.rank or 1) if axis == "rank" else axis for axis in axes]
        if not network.rank:  # The bare backbone changes nothing.
            return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}

        numbers = np.load(self.folder / f"{network.graph}.npy", mmap_mode="r")
        matrices = {}
        start = 0
        for name, shape in shapes.items():
            end = start + math.prod(shape)
            matrices[name] = np.asarray(numbers[start:end]).reshape(shape)
            start = end
        return matrices


def _check_answer_ids(key: str, question: reading.Routed, questions: Mapping[str, Any]) -> None:
    """A set answers under `key.label` for each label, which must not be the id of another question."""
    if question.type != "set":
        return
    for label in question.options:
        answer_id = f"{key}.{label}"
        if answer_id in questions:
            raise QuestionError(f"its answer {brief(answer_id)} would be another question's; rename one")
