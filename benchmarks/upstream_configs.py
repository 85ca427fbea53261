"""How many of upstream's router configs pass `--dry-run`, and what blocks the rest.

    python benchmarks/upstream_configs.py path/to/semantic-router

The files name remote hosts. They are only compiled, which opens no connection.
"""

import argparse
import os
import re
from collections import Counter
from pathlib import Path

from sr_router.plan.front_end_plan import Flags, compile_front
from sr_service.errors import StartError

FOLDERS = ("config", "deploy", "e2e", "bench")


def router_configs(checkout: Path) -> list[Path]:
    """Whole configs: not fragments to paste into one, nor Helm values and manifests that hold one."""
    files = sorted(path for folder in FOLDERS for path in (checkout / folder).rglob("*.y*ml"))
    return [path for path in files if {"version", "providers"} <= top_level_keys(path)]


def top_level_keys(path: Path) -> set[str]:
    return set(re.findall(r"^(\w+):", path.read_text(), re.MULTILINE))


def blockers(path: Path) -> set[str]:
    """Why the file is refused, without places and remedies."""
    # An operator would have set the secrets that the file names.
    for variable in re.findall(r"(?:api_key_env: *|\$\{)(\w+)\b(?!:?-)", path.read_text()):
        os.environ[variable] = "placeholder"
    try:
        compile_front(Flags(config=path), os.environ)
    except StartError as error:
        return {cause(problem.removeprefix(str(path))) for problem in error.args}
    return set()


def cause(problem: str) -> str:
    message = re.sub(r"^(:\d+)?: ", "", problem).partition("; ")[0]
    if "not known" in message:
        return re.sub(r"\[\d+\]", "[]", message)
    return re.sub(r"^\S+: ", "", message)


def main() -> None:
    parser = argparse.ArgumentParser(description="Count upstream's router configs that load.")
    parser.add_argument("checkout", type=Path, help="a checkout of vllm-project/semantic-router")
    checkout = parser.parse_args().checkout
    results = {path.relative_to(checkout): blockers(path) for path in router_configs(checkout)}
    if not results:
        parser.error(f"there is no router config under {', '.join(FOLDERS)} of {checkout}")
    for path, causes in results.items():
        print(f"{'refused' if causes else 'loads':8}{path}")
    print(f"\n{sum(not causes for causes in results.values())} of {len(results)} load. Files that each cause blocks:")
    for message, count in Counter(message for causes in results.values() for message in sorted(causes)).most_common():
        print(f"{count:4}  {message}")


if __name__ == "__main__":
    main()
