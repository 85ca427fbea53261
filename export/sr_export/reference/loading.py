"""Loading a checkpoint's reference. An adapter is applied by PEFT, independently of `lora.py`."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from sr_export.checkpoint import Checkpoint, lora


@contextmanager
def open_base_directory(checkpoint: Checkpoint) -> Iterator[Path]:
    """A directory from which Transformers loads the model without its adapter."""
    if not checkpoint.adapter:
        yield checkpoint.directory
        return
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        for name, path in checkpoint.files_read.items():
            if name not in ("config.json", lora.CONFIG_FILE, lora.WEIGHTS_FILE):
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    (directory / name).symlink_to(path)
                except OSError:  # Windows lets few users make links.
                    shutil.copyfile(path, directory / name)
        (directory / "config.json").write_text(json.dumps(checkpoint.read_json("config.json", object)), "utf-8")
        yield directory


def load_model(auto_class: Any, checkpoint: Checkpoint, directory: Path) -> Any:
    # An adapter may replace a head or a token table by one of another size.
    resized = checkpoint.adapter is not None
    model = auto_class.from_pretrained(
        directory, dtype="float32", trust_remote_code=False, ignore_mismatched_sizes=resized
    )
    return apply_adapter(model, checkpoint)


def apply_adapter(model: Any, checkpoint: Checkpoint) -> Any:
    if not checkpoint.adapter:
        return model
    return import_module("peft").PeftModel.from_pretrained(model, checkpoint.directory).get_base_model()
