"""The outputs of recent rows, by their content."""

from collections import OrderedDict

from sr_providers import Array

MAX_BYTES = 64 * 2**20  # Entries alone are no bound: a token head's output grows with its input.


class ResultCache:
    """Drops the least recently used output when it holds too many entries or too many bytes."""

    def __init__(self, max_entries: int, max_bytes: int = MAX_BYTES) -> None:
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._outputs: OrderedDict[bytes, Array] = OrderedDict()
        self._bytes = 0

    def get(self, key: bytes) -> Array | None:
        if key in self._outputs:
            self._outputs.move_to_end(key)
        return self._outputs.get(key)

    def put(self, key: bytes, output: Array) -> None:
        if key in self._outputs or output.nbytes > self._max_bytes:
            return
        self._outputs[key] = output.copy()  # A view would keep its whole batch alive.
        self._bytes += output.nbytes
        while len(self._outputs) > self._max_entries or self._bytes > self._max_bytes:
            _, oldest = self._outputs.popitem(last=False)
            self._bytes -= oldest.nbytes
