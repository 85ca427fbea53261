"""`global.model_catalog`: the models that the front end itself asks, and which signal asks which."""

from sr_router.deployments.admission import Admission
from sr_router.deployments.config import DeploymentConfig
from sr_router.schema.section import Count, Name, Section, Size


class Reference(Section):
    deployment: Name


class System(Section):
    decision_model: Reference = Reference("primary")


class EmbeddingConfig(Section):
    top_k: Size = 1


class Embeddings(Section):
    default: Reference = Reference("vela-embedding")
    embedding_config: EmbeddingConfig = EmbeddingConfig()


class Bindings(Section):
    """The deployment that evaluates each type of signal, where a rule names none."""

    without_effect = dict.fromkeys(
        ("fact_check", "user_feedback", "modality", "hallucination", "refusal", "turn_relation", "preference", "reask"),
        "that signal is not implemented",
    )

    domain: Name | None = None
    jailbreak: Name | None = None
    pii: Name | None = None
    safety: Name | None = None
    complexity: Name | None = None
    # Their signals are not implemented, and are refused where a recipe has one.
    fact_check: Name | None = None
    user_feedback: Name | None = None
    modality: Name | None = None
    hallucination: Name | None = None
    refusal: Name | None = None
    turn_relation: Name | None = None
    preference: Name | None = None
    reask: Name | None = None

    @property
    def by_signal(self) -> dict[str, str]:
        values = {signal: getattr(self, signal) for signal in self.__struct_fields__}
        return {signal: name for signal, name in values.items() if isinstance(name, str)}


class Catalog(Section):
    unsupported = ("modules",)

    deployments: dict[str, DeploymentConfig] = {}
    admission: dict[str, Admission] = {}  # By deployment.
    bindings: Bindings = Bindings()
    system: System = System()
    embeddings: Embeddings = Embeddings()
    signal_timeout_ms: Count = 45_000

    @property
    def declared(self) -> dict[str, DeploymentConfig]:
        built_in = {
            "primary": DeploymentConfig(artifact="vllm-sr/vela3-fast", device="cpu"),
            "vela-embedding": DeploymentConfig(artifact="vllm-sr/Vela-1.0-Encoder-307M-Embedding"),
        }
        return built_in | self.deployments
