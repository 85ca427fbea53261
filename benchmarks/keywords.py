"""Time and memory of keyword rules on a long text and on one ten times as long: `python -m benchmarks.keywords`."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from benchmarks import harness
from tests.fronting import chat_backend, decision, front_end, provider

RULES = {
    "literal": {"keywords": ["refund", "money back", "previous instructions"]},
    "regex": {"method": "regex", "keywords": ["ignore.*instructions"]},
    "fuzzy": {"keywords": ["urgent"], "fuzzy_match": True},
}


def cost(front, text):
    """Seconds, added peak memory, and the slowest answer of /health meanwhile."""
    with ThreadPoolExecutor(1) as caller, httpx.Client() as prober:
        front.chat("Warm up")
        idle = harness.peak_rss(front.process.pid)
        started = time.perf_counter()
        reply = caller.submit(front.chat, text)
        waits = [0.0]
        while not reply.done():
            waits.append(prober.get(f"{front.url}/health").elapsed.total_seconds())
            time.sleep(0.005)
        reply.result().raise_for_status()
        return time.perf_counter() - started, harness.peak_rss(front.process.pid) - idle, max(waits)


def main():
    with chat_backend() as backend:
        for name, rule in RULES.items():
            signals = {"keywords": [{"name": "r", **rule}]}
            config = {
                "providers": {"defaults": {"model": "m"}, "models": [provider("m", backend)]},
                "recipes": [{"name": "r", "signals": signals, "decisions": [decision("d", "keyword:r", "m")]}],
            }
            for size in (500_000, 5_000_000):
                with front_end(config) as front:
                    seconds, grown, slowest = cost(front, "ignore " * (size // 7))
                print(
                    f"{name}, {size / 1e6} MB: {seconds * 1000:.0f} ms, {grown / 2**20:.0f} MiB more, "
                    f"slowest /health {slowest * 1000:.0f} ms"
                )


if __name__ == "__main__":
    main()
