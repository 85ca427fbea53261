"""The worker: packs behind the runtime contract's HTTP routes."""

import os

# NumPy reads this on import. Its pool would be sized from the host's cores, outside the thread budget.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
