"""What the server adds to a short call, over the same call in process: `python -m benchmarks.overhead`."""

import socket
import statistics
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

import sr_packs
from benchmarks import harness, workload
from tests.serving import serve

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROUTE = "/v1/embeddings"
WORDS = 8
CALLS = 25  # In one turn. Short turns let noise hit the rivals alike.
REPLY_BYTES = 8192  # About one MiniLM vector as JSON.


def distinct_texts():
    """None comes twice, so the result cache is at work and never hits."""
    seen = set()
    while True:
        (text,) = workload.prose(1, lambda: WORDS)
        if text.lower() not in seen:
            seen.add(text.lower())
            yield text


def answer_at_once(listener):
    reply = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (REPLY_BYTES, b"0" * REPLY_BYTES)
    connection, _ = listener.accept()
    while connection.recv(2**16):
        connection.sendall(reply)


def over_http(url):
    post = harness.bare_client(url, ROUTE)
    return lambda text: post({"input": text})


def idle_server():
    """The URL of a server that does no work, so that a call's time is the client's and the kernel's."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        get_context("fork").Process(target=answer_at_once, args=[listener], daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


def median_seconds(call, texts):
    seconds = []
    for text in texts:
        started = time.perf_counter()
        call(text)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def take_turns(rivals, turns):
    """For each rival, its median call in each turn. The first turn only warms up."""
    texts = distinct_texts()
    seconds = {name: [] for name in rivals}
    for _ in range(turns + 1):
        given = [next(texts) for _ in range(CALLS)]
        for name, call in rivals.items():
            seconds[name].append(median_seconds(call, given))
    return {name: times[1:] for name, times in seconds.items()}


def report(seconds):
    print(f"\n| One text of {WORDS} words | Microseconds |\n| --- | ---: |")
    for name, times in seconds.items():
        print(f"| {name} | {statistics.median(times) * 1e6:,.0f} |")
    pairs = list(zip(seconds["In process"], seconds["Through the server"], strict=True))
    added = statistics.median(served - direct for direct, served in pairs)
    low, share, high = statistics.quantiles([served / direct - 1 for direct, served in pairs], n=4)
    print(f"\nThe server adds {added * 1e6:,.0f} microseconds, client included: {share:.0%}")
    print(f"Half of the turns lie between {low:.0%} and {high:.0%}")


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument("--pack", type=Path, help="an embedder's pack (default: export MiniLM in int8)")
    parser.set_defaults(runs=40)
    flags = parser.parse_args()
    client_alone = over_http(idle_server())  # Forked before any thread starts.
    harness.describe_machine(flags)
    with tempfile.TemporaryDirectory(prefix="sr-onnx-benchmark-") as scratch:
        pack = flags.pack or Path(scratch) / "int8"
        if not flags.pack:
            harness.export(MINILM, pack, "--precision=int8", "--accept-drift")
        model = sr_packs.load(pack, threads=flags.threads)
        with serve(pack, "--threads", flags.threads) as server:
            rivals = {
                "In process": model.embed,
                "Through the server": over_http(server.url),
                "The client, to a server that does nothing": client_alone,
            }
            report(take_turns(rivals, flags.runs))


if __name__ == "__main__":
    main()
