"""An append-only log of the teacher's soft labels by text digest, from which an interrupted run resumes."""

import glob
import hashlib
import json
from pathlib import Path

# The option probabilities of all questions, concatenated.
SoftLabels = list[float]


class Journal:
    """A hidden file beside `output`, named by `run_key`, which identifies the teacher and the questions."""

    def __init__(self, output: Path, run_key: str) -> None:
        self._prefix = f".{output.name}.answers-"
        self.path = output.with_name(f"{self._prefix}{_compute_digest(run_key)[:16]}")
        self._labels_by_digest: dict[str, SoftLabels] = {}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(mode=0o600)
        for line in self.path.read_bytes().splitlines():
            try:
                key, labels = json.loads(line)
            except ValueError:  # A partial line from a killed run; its text is queried again.
                continue
            self._labels_by_digest[key] = labels

    def get_labels(self, text: str) -> SoftLabels | None:
        return self._labels_by_digest.get(_compute_digest(text))

    def append_labels(self, text: str, labels: SoftLabels) -> None:
        key = _compute_digest(text)
        self._labels_by_digest[key] = labels
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps([key, labels])}")  # The leading newline terminates a partial line.

    def remove_files(self) -> None:
        """Delete every journal of this output, including those with another `run_key`."""
        for path in self.path.parent.glob(f"{glob.escape(self._prefix)}*"):
            path.unlink()


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
