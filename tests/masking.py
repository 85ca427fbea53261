"""A front end's config that masks every request by patterns alone, for tests and benchmarks."""

from tests.fronting import decision, provider


def masking_config(backend, **regions_by_model):
    """The model `auto` has the default regions. Each keyword adds a model with the regions that it lists."""
    rules = {"auto": {}} | {name: {"regions": regions} for name, regions in regions_by_model.items()}
    mask = decision("mask", "pii:personal", "m", plugins={"masking": {"signal": "personal"}})
    return {
        "providers": {"defaults": {"model": "m"}, "models": [provider("m", backend)]},
        "entrypoints": [{"model_names": [name], "recipe": name, "default": name == "auto"} for name in rules],
        "recipes": [
            {"name": name, "signals": {"pii": [{"name": "personal", **rule}]}, "decisions": [mask]}
            for name, rule in rules.items()
        ],
        "global": {"model_catalog": {"bindings": {"pii": "patterns"}}},
    }
