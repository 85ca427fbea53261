"""What translating between Chat, Responses and Messages costs the front end: `python -m benchmarks.gateway`."""

import re
import statistics
import time
from contextlib import ExitStack
from itertools import permutations
from pathlib import Path

import httpx

from benchmarks import harness, workload
from tests.fronting import chat_backend, front_end, provider
from tests.model_replies import SPELLINGS, Call, Said

APIS = list(SPELLINGS)
PATHS = {"chat_completions": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
TURNS = workload.prose(11, lambda: 60)
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
LAST_CALL = Call("tool_0", {"path": "notes.txt"})
STREAMS_AT_ONCE = 200
# By name: whether it streams, the seconds between its events, and the calls in a row before the next rival's turn.
CASES = {"whole": (False, 0, 40), "stream, an event at a time": (True, 0.0005, 2), "stream, all at once": (True, 0, 10)}


def reply(tokens):
    """Reasoning, text and a call, with four characters to a delta."""
    text = " ".join(workload.prose(tokens, lambda: 4))[: 4 * tokens]
    return Said(text[tokens:], [LAST_CALL], reasoning=text[:tokens], piece=4)


def request(client, served, streams):
    """Eleven turns and five tools."""
    turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(TURNS)]
    tools = [{"name": f"tool_{index}", "description": TURNS[index]} for index in range(5)]
    functions = [tool | {"parameters": SCHEMA} for tool in tools]
    fields = {
        "chat_completions": {"messages": turns, "tools": [{"type": "function", "function": f} for f in functions]},
        "responses": {"input": turns, "tools": [{"type": "function", **f} for f in functions], "store": False},
        "messages": {"messages": turns, "tools": [t | {"input_schema": SCHEMA} for t in tools], "max_tokens": 4096},
    }
    return {"model": served, "stream": streams, **fields[client]}


def config(backend):
    return {
        "listeners": [{"name": "main", "address": "127.0.0.1", "port": 0, "apis": {api: {} for api in APIS}}],
        "providers": {"models": [provider(api, backend, api_format=api) for api in APIS]},
    }


def processor_seconds(pid):
    """Linux numbers a process's clock so. It is far finer than the ticks in /proc."""
    return time.clock_gettime((~pid << 3) | 2)


def rss(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def processor_times(backend, runs):
    """A translation's peer is the same back end's reply, relayed to a client of its own format."""
    said = reply(200)

    def seconds_a_call(front, client, served, streams, calls):
        body = request(client, served, streams)
        backend.script = [said] * calls
        started = processor_seconds(front.process.pid)
        for _ in range(calls):
            front.http.post(PATHS[client], json=body).raise_for_status()
        return (processor_seconds(front.process.pid) - started) / calls

    with front_end(config(backend)) as front:
        for name, (streams, pace, calls) in CASES.items():
            backend.pace = pace
            print(f"{name}:")
            for served in APIS:
                # The first run warms up.
                rounds = [{c: seconds_a_call(front, c, served, streams, calls) for c in APIS} for _ in range(runs + 1)]
                relays = [seconds[served] for seconds in rounds[1:]]
                ratios = [
                    f"to {client} {harness.speedup(relays, [seconds[client] for seconds in rounds[1:]]):.2f}x"
                    for client in APIS
                    if client != served
                ]
                print(f"  from {served}: a relay takes {statistics.median(relays) * 1000:.2f} ms; {', '.join(ratios)}")
    backend.pace = 0


def read_until(chunks, wanted):
    seen = b""
    while wanted not in seen:
        seen = seen[-len(wanted) :] + next(chunks)


def added_memory(backend, client, served):
    """Every stream has sent 1,000 tokens, and is held just before its end."""
    said, body = reply(1000), request(client, served, streams=True)
    backend.script = [said] * (STREAMS_AT_ONCE + 1)
    unlimited = httpx.Limits(max_connections=None)
    with front_end(config(backend)) as front, httpx.Client(base_url=front.url, limits=unlimited, timeout=60) as http:
        backend.pauses = False
        http.post(PATHS[client], json=body).raise_for_status()
        before = rss(front.process.pid)
        backend.pauses = True
        backend.go_on.clear()
        with ExitStack() as stack:
            streams = []
            for _ in range(STREAMS_AT_ONCE):
                opened = stack.enter_context(http.stream("POST", PATHS[client], json=body))
                chunks = opened.raise_for_status().iter_raw()
                read_until(chunks, LAST_CALL.id.encode())
                streams.append(chunks)
            added = rss(front.process.pid) - before
            backend.go_on.set()
            for chunks in streams:
                assert re.search(rb"\[DONE\]|response\.completed|message_stop", b"".join(chunks))
    return added


def main():
    flags = harness.parser(__doc__, checkpoint=False).parse_args()
    harness.describe_machine(flags)
    with chat_backend() as backend:
        processor_times(backend, flags.runs)
        print(f"{STREAMS_AT_ONCE} streams at once add:")
        for served, client in permutations(APIS, 2):
            print(f"  from {served} to {client}: {added_memory(backend, client, served) / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
