"""`sr-serve` whose passes misbehave on rows of certain lengths, and are otherwise real."""

import sys
import time

from sr_packs.encoders.model import EncoderModel
from sr_service.cli.serve import main

RAISES, OUT_OF_MEMORY, TAKES_A_SECOND, HANGS = 41, 42, 43, 44  # Tokens, with the two special ones.


def forward(self, rows, real=EncoderModel.forward):
    lengths = {row.tokens for row in rows}
    if RAISES in lengths:
        raise RuntimeError("a kernel failed")
    if OUT_OF_MEMORY in lengths:
        raise MemoryError
    time.sleep(600 if HANGS in lengths else TAKES_A_SECOND in lengths)
    return real(self, rows)


if __name__ == "__main__":
    EncoderModel.forward = forward
    sys.exit(main())
