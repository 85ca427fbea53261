"""What runs on the emulated core: each check that is named, and a line of JSON for each."""

import importlib
import json
import pkgutil
import sys
import traceback
from pathlib import Path

import numpy as np

import sr_packs
from sr_packs.chat.model import Generator

IMPORTS = "imports"

_SERVING_PACKAGES = ("sr_providers", "sr_packs", "sr_service", "sr_router")
_NOT_IMPORTED = ("__main__", "ray_serve", "milvus", "redis", "redis_client")  # Commands, and what needs an extra.
# Compiled, and imported only on first use.
_LATE_IMPORTS = ("httptools", "ml_dtypes", "onnx", "python_calamine", "uvloop")
_SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}


def import_everything():
    """A wheel that was built for a newer processor dies here of an illegal instruction."""
    names = list(_LATE_IMPORTS)
    for package in map(importlib.import_module, _SERVING_PACKAGES):
        names += [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    for name in names:
        if not name.endswith(_NOT_IMPORTED):
            importlib.import_module(name)
    return {"extensions": [name for name, found in np._core._multiarray_umath.__cpu_features__.items() if found]}


def answer(pack):
    """Loading checks the known answers. They are asked again to learn how much of its tolerance the worst one uses."""
    model = sr_packs.load(pack, threads=1, device="cpu")
    shares = [share_of_tolerance(model, known) for known in model.manifest.known_answers]
    if isinstance(model, Generator):
        require_schema_holds(model)
    return {"share": float(np.max(shares))}


def share_of_tolerance(model, known):
    values = model.probe_graph(known.graph, model.graph(known.graph)) if known.graph else model.probe(known.request)
    return np.abs(np.subtract(values, known.values)).max() / known.tolerance


def require_schema_holds(model):
    params = sr_packs.SamplingParams(temperature=0, max_tokens=30, structured_outputs={"json": _SCHEMA})
    text = model.generate("France:", params)["choices"][0]["text"]
    assert json.loads(text) in ({"city": "Paris"}, {"city": "Rome"}), f"{text!r} breaks its schema"


if __name__ == "__main__":
    for check in sys.argv[1:]:
        try:
            result = import_everything() if check == IMPORTS else answer(Path(check))
        except Exception:
            result = {"error": traceback.format_exc(limit=-3)}
        print(json.dumps(result), flush=True)
