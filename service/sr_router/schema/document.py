"""A YAML file as people save it, read into mappings that remember where each key stood.

Scalars stay text, and their key's type says what they mean: to YAML, the language `no` is false and the key 007 is 7.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from sr_packs.text_files import read_text_file
from sr_router.schema.problems import Place, Problems

_VARIABLE = re.compile(
    r"\$(?:\$|(?P<bare>[A-Za-z_]\w*)|\{(?P<braced>[A-Za-z_]\w*)(?:(?P<sign>:?-)(?P<default>[^}]*))?\})"
)
_CREDENTIAL_PATH = re.compile(r"(_keys?|password|token|headers\.[^.]+)(\[\d+\])?$")
_ODD_SPACES = "\u00a0\u2007\u202f"
_GLUED = re.compile(r"^[\s-]*([A-Za-z_]+):([^\s/:].*)")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_CURLY_QUOTED = re.compile("[\u201c\u2018].*[\u201d\u2019]")
_MAX_DEPTH = 100
_MAX_VALUES = 1_000_000


class Map(dict[str, Any]):
    """A YAML mapping that knows its own place in the file, and that of each key."""

    def __init__(self, place: Place, **values: Any) -> None:
        super().__init__(values)
        self.place = place
        self.places: dict[str, Place] = {}

    def at(self, key: str) -> Place:
        return self.places.get(key) or self.place.child(key)

    def find(self, *keys: str) -> "Map":
        """The mapping under these keys, or an empty one that belongs to nothing."""
        current = self
        for key in keys:
            child = current.get(key)
            current = child if isinstance(child, Map) else Map(current.at(key))
        return current

    def make(self, *keys: str) -> "Map":
        """As `find`, but what is missing is added."""
        current = self
        for key in keys:
            if current.get(key) is None:
                current[key] = Map(current.at(key))
            current = current.find(key)
        return current

    def each(self, key: str) -> list["Map"]:
        """The mappings in the list, or among the values, under a key."""
        found = self.get(key)
        if not isinstance(found, Map | list):
            return []
        items = found.values() if isinstance(found, Map) else found
        return [item for item in items if isinstance(item, Map)]

    def take(self, key: str, source: "Map", old: str) -> None:
        """Move a value here. Errors go on naming the place where it was written."""
        self.places[key] = source.at(old)
        self[key] = source.pop(old)


def truth(value: object) -> bool | None:
    return _TRUTH.get(str(value).lower())


def missing_space(text: object) -> str | None:
    found = _GLUED.match(text) if isinstance(text, str) else None
    return f"put a space after the colon of `{found[1]}:`" if found else None  # The value may be a secret.


def read(path: Path, environment: Mapping[str, str], problems: Problems) -> Map | None:
    try:
        text = read_text_file(path)
    except (OSError, ValueError) as error:
        problems.error(Place(), f"cannot be read ({getattr(error, 'strerror', error)}); give a YAML file in UTF-8")
        return None
    if odd := re.search(f"(^[ -]*|:)[{_ODD_SPACES}]", text, re.MULTILINE):
        line = text.count("\n", 0, odd.end()) + 1
        problems.warn(Place(line=line), "its no-break spaces are read as plain ones")
        text = re.sub(f"[{_ODD_SPACES}]", " ", text)
    try:
        nodes = list(yaml.compose_all(text, yaml.SafeLoader))
        document = _Reader(environment, problems).value(nodes[0], Place()) if nodes else None
    except (yaml.YAMLError, RecursionError) as error:
        _explain(error, text.splitlines(), problems)
        return None
    if len(nodes) > 1:
        problems.error(Place(line=nodes[1].start_mark.line + 1), "a second YAML document starts here; keep one")
    if not isinstance(document, Map):
        hint = missing_space(document) or "write keys such as `listeners:` and `global:`"
        problems.error(Place(), f"holds no settings; {hint}")
        return None
    return document


def _explain(error: Exception, lines: list[str], problems: Problems) -> None:
    """Report a syntax error, by its likely cause if that is a common slip."""
    mark = getattr(error, "problem_mark", None)
    error_line = mark.line + 1 if mark else None
    if error_line:
        # The parser may notice a slip up to two lines after it.
        last = min(error_line, len(lines))
        first = max(error_line - 2, 1)
        for number in reversed(range(first, last + 1)):
            if hint := _common_slip(lines[number - 1]):
                problems.error(Place(line=number), f"this is not valid YAML; {hint}")
                return
    cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
    problems.error(Place(line=error_line), f"this is not valid YAML ({cause}); check its indents and quotes")


def _common_slip(line: str) -> str | None:
    if re.match(r" *\t", line):
        return "indent with spaces, not tabs"
    if line.startswith("```"):
        return "remove the ``` lines around it"
    return missing_space(line)


class _Reader:
    """Turns YAML's nodes into maps, lists and text, and fills in environment variables."""

    def __init__(self, environment: Mapping[str, str], problems: Problems) -> None:
        self._environment = environment
        self._problems = problems
        self._count = 0

    def value(self, node: yaml.Node, place: Place, depth: int = 0) -> Any:
        self._count += 1
        if depth > _MAX_DEPTH or self._count > _MAX_VALUES:
            raise yaml.MarkedYAMLError(problem="it is too deep or too large, or an alias holds itself")
        if isinstance(node, yaml.SequenceNode):
            return [
                self.value(item, place.child(index, item.start_mark.line + 1), depth + 1)
                for index, item in enumerate(node.value)
            ]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth)
        if node.tag.endswith(":null"):
            return None
        is_unquoted = isinstance(node, yaml.ScalarNode) and not node.style
        if is_unquoted and _CURLY_QUOTED.fullmatch(node.value):
            self._problems.error(place, "its quotes are curly, so they would be part of the value; retype them")
        return _VARIABLE.sub(lambda found: self._substitute(found, place), node.value)

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> Map:
        result = Map(place)
        for key_node, value_node in node.value:
            key = key_node.value if isinstance(key_node, yaml.ScalarNode) else "?"
            here = place.child(key, key_node.start_mark.line + 1)
            if key in result:
                self._problems.error(here, f"this key is also given on line {result.at(key).line}; keep one")
            result[key] = self.value(value_node, here, depth + 1)
            result.places[key] = here
        _apply_merge_key(result)
        return result

    def _substitute(self, found: re.Match[str], place: Place) -> str:
        name = found["bare"] or found["braced"]
        if not name:
            return "$"
        value = self._environment.get(name)
        # As in a shell, `-` gives a default for an unset variable, and `:-` for an empty one too.
        if found["sign"] == "-" and value is None:
            return found["default"]
        if found["sign"] == ":-" and not value:
            return found["default"]
        if value is not None:
            return value
        # Other unset names, such as `$i`, are template text. A credential would become a guessable literal.
        if name.isupper() or _CREDENTIAL_PATH.search(place.path):
            self._problems.unsupported(
                place, f"${name} is not set; set it, write ${{{name}:-default}}, or $$ for a dollar"
            )
        return found[0]


def _apply_merge_key(mapping: Map) -> None:
    """YAML's `<<` names one or more mappings, whose keys fill in those that this one lacks."""
    merged = mapping.pop("<<", [])
    sources = merged if isinstance(merged, list) else [merged]
    for source in sources:
        if not isinstance(source, Map):
            continue
        for key in list(source):
            if key not in mapping:
                mapping.take(key, source, key)
