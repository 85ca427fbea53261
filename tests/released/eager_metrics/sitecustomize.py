"""With this folder on a server's PYTHONPATH, `/metrics` shows every metric's labels from the start.

Prometheus's client otherwise shows them only after the first event, and some events are rare.
"""

from prometheus_client.metrics import MetricWrapperBase

_collect = MetricWrapperBase.collect


def _collect_with_a_sample(metric):
    if metric._labelnames:
        metric.labels(*["unused"] * len(metric._labelnames))
    return _collect(metric)


MetricWrapperBase.collect = _collect_with_a_sample
