"""A recipe's `signals`: a list of rules for each kind."""

from sr_router.schema.section import Section
from sr_router.signals import roles
from sr_router.signals.classifier import ClassifierRule
from sr_router.signals.complexity import ComplexityRule
from sr_router.signals.domain import DomainRule
from sr_router.signals.embedding import EmbeddingRule
from sr_router.signals.guards import JailbreakRule, SafetyRule
from sr_router.signals.keyword import KeywordRule
from sr_router.signals.language import LanguageRule
from sr_router.signals.metadata import MetadataRule
from sr_router.signals.pii import PiiRule
from sr_router.signals.request_shape import ContextRule, InputModalityRule
from sr_router.signals.rule import Rule
from sr_router.signals.systemone import SystemOneRule


class Signals(Section):
    classifiers: list[ClassifierRule] = []
    complexity: list[ComplexityRule] = []
    context: list[ContextRule] = []
    domains: list[DomainRule] = []
    embeddings: list[EmbeddingRule] = []
    input_modality: list[InputModalityRule] = []
    jailbreak: list[JailbreakRule] = []
    keywords: list[KeywordRule] = []
    language: list[LanguageRule] = []
    metadata: list[MetadataRule] = []
    pii: list[PiiRule] = []
    role_bindings: list[roles.RoleBinding] = []
    safety: list[SafetyRule] = []
    systemone: list[SystemOneRule] = []

    @property
    def rules(self) -> list[Rule]:
        rule_lists = [getattr(self, name) for name in self.__struct_fields__ if name not in ("origin", "role_bindings")]
        return [rule for rules in (*rule_lists, roles.rules_of(self.role_bindings)) for rule in rules]
