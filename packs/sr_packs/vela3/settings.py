"""What a vela3 pack knows. `Package` and its parts are the publisher's `vela3_config.json`, under its own key names."""

from msgspec import Struct, field


class Bucket(Struct):
    max_tokens: int
    threshold: float


class Calibration(Struct, kw_only=True):
    router_set_temperature: float | None = None
    thresholds_by_set: dict[str, float] = {}
    pii_buckets: list[Bucket] = []


class SetAdapter(Calibration):
    file: str
    label_sets: list[str]


class Evidence(Struct):
    adapter: str
    labels: list[str]
    max_len: int
    threshold: float
    buckets: list[Bucket] = []


class Schema(Struct):
    question: str
    labels: dict[str, str | None]


class Window(Struct):
    max_len: int = 8192
    overlap: int = 512


class Relation(Struct):
    threshold_pair: float
    threshold_multi: float


class Ner(Struct):
    threshold: float


class Spans(Calibration, kw_only=True):
    default_question: str
    threshold: float
    window: Window = field(default_factory=Window)
    router_label_sets: dict[str, list[str]] = {}
    schemas: dict[str, Schema] = {}
    set_adapter: SetAdapter | None = None
    evidence: Evidence | None = None
    task_adapters: dict[str, str] = {}
    entity_route: str = "ner"
    relation: Relation | None = None
    ner: Ner | None = None


class TaskAdapter(Struct):
    ids: list[str]
    file: str | None = None
    files: list[str] = []


class Routing(Struct):
    set_threshold: float = 0.5
    task_adapters: dict[str, TaskAdapter] = {}


class File(Struct):
    file: str


class Adapters(Struct):
    span: File
    router: File


class Package(Struct):
    format: str
    adapters: Adapters
    span: Spans
    router: Routing = field(default_factory=Routing)

    def task_adapter(self, question_id: str) -> TaskAdapter | None:
        return next((task for task in self.router.task_adapters.values() if question_id in task.ids), None)

    def router_files(self, question_id: str) -> list[str]:
        if own := self.task_adapter(question_id):
            return own.files or [own.file or ""]
        return [self.adapters.router.file]

    @property
    def span_files(self) -> list[str]:
        span = self.span
        optional = [span.set_adapter.file if span.set_adapter else "", span.evidence.adapter if span.evidence else ""]
        return [self.adapters.span.file, *filter(None, optional), *span.task_adapters.values()]


class Trained(Struct):
    """An entry of `router_questions.json`, with its values as text."""

    id: str
    type: str
    options: dict[str, str | None]
    over: str | None = None
    abstain: bool = False


class Network(Struct):
    """The shared layers up to `first_own`, with low-rank changes of this `rank`, and then its own graph."""

    graph: str
    first_own: int
    rank: int


class Vela3Settings(Struct, kw_only=True):
    markers: dict[str, int]  # With BOS and EOS.
    reach: int  # Of the widest local layer.
    stages: list[int]  # The shared graph `layers_N` goes from the stage before N to N.
    networks: dict[str, Network]  # By the publisher's file.
    package: Package
    trained: dict[str, Trained]  # By wording, with its whitespace collapsed.


BACKBONE = "model.safetensors"
