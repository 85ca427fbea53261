"""`sr-serve` as a worker, and `sr-ask`."""
