"""A token embedding table that stays on disk: a request reads only its own rows."""

import mmap
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sr_providers import Array

TABLE_FILE = "embeddings.npy"

STAYS_MAPPED_BYTES = 64 * 2**20  # A model this small would notice the page faults.


class EmbeddingTable:
    """The table's file, mapped into memory. Indexing it by token ids gives float32 rows."""

    def __init__(self, folder: Path) -> None:
        path = folder / TABLE_FILE
        header = np.load(path, mmap_mode="r")
        with path.open("rb") as file:
            self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._table: Array = np.ndarray(header.shape, header.dtype, self._mapping, header.offset)
        self.width: int = header.shape[1]

    def __getitem__(self, ids: Sequence[int] | Array) -> Array:
        rows: Array = self._table[np.asarray(ids, np.int64)]
        if sys.platform != "win32" and self._table.nbytes > STAYS_MAPPED_BYTES:
            # The kernel maps far more than was read. Unmapped, it stays in the page cache and out of RSS.
            self._mapping.madvise(mmap.MADV_DONTNEED)
        if rows.dtype == np.uint16:  # bfloat16, which is the upper half of a float32.
            return (rows.astype(np.uint32) << 16).view(np.float32)
        return rows.astype(np.float32, copy=False)
