"""How ONNX Runtime divided a graph between a device and the CPU."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime

if TYPE_CHECKING:
    from sr_providers.arithmetic import Node

# With a tenth left to the CPU, a device that is ten times as fast already waits for it half of the time.
MIN_DEVICE_SHARE = 0.9

_HEAVY = re.compile("MatMul|Gemm|Conv$|Attention")


@dataclass
class Portion:
    """What one execution provider runs of a graph. The model card has these fields."""

    nodes: int = 0
    heavy_nodes: int = 0  # Products, convolutions and attention.
    share: float = 1.0  # Of the graph's estimated multiply-adds.
    pieces: int = 1  # Compiled programs, or connected groups of nodes that run one by one.


@dataclass(frozen=True)
class _Assigned:
    name: str
    is_heavy: bool
    provider: str
    program: int | None  # Of a node that was compiled together with others.


@dataclass(frozen=True)
class Placement:
    """A graph's portions, by execution provider."""

    portions: dict[str, Portion]

    @classmethod
    def of(cls, session: onnxruntime.InferenceSession, path: Path) -> "Placement":
        assigned = []
        for index, part in enumerate(session.get_provider_graph_assignment_info()):
            nodes = part.get_nodes()
            program = index if len(nodes) > 1 else None
            assigned += [_Assigned(n.name, bool(_HEAVY.search(n.op_type)), part.ep_name, program) for n in nodes]
        portions: dict[str, Portion] = {}
        for node in assigned:
            portion = portions.setdefault(node.provider, Portion())
            portion.nodes += 1
            portion.heavy_nodes += node.is_heavy
        if len(portions) > 1:
            _weigh(portions, assigned, path)
        return cls(portions)

    @property
    def pieces(self) -> int:
        return sum(portion.pieces for portion in self.portions.values())

    @property
    def has_arithmetic(self) -> bool:
        return any(portion.heavy_nodes for portion in self.portions.values())

    def share_of(self, provider: str) -> float:
        return self.portions[provider].share if provider in self.portions else 0.0

    def describe(self, provider: str) -> str:
        pieces = "in one piece" if self.pieces == 1 else f"and the graph is cut into {self.pieces} pieces"
        tenths = int(self.share_of(provider) * 1000)  # Rounded down, so that only the whole reads as 100%.
        return f"{tenths / 10:g}% of the arithmetic, {pieces}"


def _weigh(portions: dict[str, Portion], assigned: Sequence[_Assigned], path: Path) -> None:
    from sr_providers import arithmetic  # It imports onnx, which a server otherwise does without.

    nodes = arithmetic.nodes(path)
    names = {node.name for node in nodes if node.name}
    found = {name: node for node in assigned if (name := _name_in_file(node.name, names))}
    renamed = [node for node in assigned if not _name_in_file(node.name, names)]
    for node in nodes:
        # A provider that compiles a loop compiles its body, whoever was offered the body first.
        holder = found.get(node.parent or "")
        if holder and (holder.program is not None or node.name not in found):
            found[node.name] = holder

    work = dict.fromkeys(portions, 0.0)
    untraced = 0
    for node in nodes:
        if node.name in found:
            work[found[node.name].provider] += node.multiply_adds
        else:
            untraced += node.multiply_adds
    # What cannot be traced by name is shared equally by the heavy nodes that have new names. With none, it was folded.
    heirs = [node for node in renamed if node.is_heavy]
    for heir in heirs:
        work[heir.provider] += untraced / len(heirs)

    total = sum(work.values())
    pieces = _pieces(nodes, found)
    for provider, portion in portions.items():
        portion.share = work[provider] / total if total else portion.nodes / len(assigned)
        portion.pieces = max(pieces[provider], 1)


def _name_in_file(name: str, names: Collection[str]) -> str:
    """Empty if there is none. ONNX Runtime names a fused node after its first, as in `MatMul_7/MatMulAddFusion`."""
    while name and name not in names:
        name = name.rpartition("/")[0]
    return name


def _pieces(nodes: Sequence["Node"], found: dict[str, _Assigned]) -> Counter[str]:
    programs = {(node.provider, node.program) for node in found.values() if node.program is not None}
    groups: dict[str, set[str]] = {}  # For each node that runs alone, those that it is connected with.
    writers: dict[str, str] = {}
    for node in nodes:
        sources = [writers[name] for name in node.inputs if name in writers]
        if node.name not in found:  # It was fused into the node before it, or folded away.
            writers |= dict.fromkeys(node.outputs, sources[0]) if sources else {}
            continue
        writers |= dict.fromkeys(node.outputs, node.name)
        if found[node.name].program is not None:
            continue
        groups[node.name] = {node.name}
        for source in (*sources, node.parent or ""):
            if source in groups and found[source].provider == found[node.name].provider:
                _join(groups, source, node.name)
    distinct = {id(group): found[name].provider for name, group in groups.items()}
    return Counter([*distinct.values(), *(provider for provider, _ in programs)])


def _join(groups: dict[str, set[str]], one: str, other: str) -> None:
    smaller, larger = sorted((groups[one], groups[other]), key=len)
    if smaller is not larger:
        larger |= smaller
        groups.update(dict.fromkeys(smaller, larger))
