"""The processor time that an open console costs the front end: `python -m benchmarks.console`.

The console is the real page in Chromium. Under load, its cost is far below the noise between two runs. So the load
stops while each of the page's calls is answered, and all that the front end spends meanwhile is laid to the console.
"""

import itertools
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks import harness
from tests.fronting import chat_backend, front_end
from tests.programs import program
from tests.traffic import config_of, send_one_of_each

TEXTS = ("Thanks, that is all", "Fix my python", "What are your hours?", "I want a refund", "hello")
BURST_SECONDS = 0.1  # Between two looks at whether the page is waiting.
SETTLE_SECONDS = 0.01  # For the front end to finish what follows a reply.


def processor_seconds(front):
    threads = Path(f"/proc/{front.process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def idle_share(front, seconds):
    before = processor_seconds(front)
    time.sleep(seconds)
    return (processor_seconds(front) - before) / seconds


def under_load(front, page, rate, seconds):
    """The shares of one core that the requests took, and that the console did."""
    post = harness.bare_client(front.url, "/v1/chat/completions")
    texts = itertools.cycle(TEXTS)
    waiting = []
    page.route("**", lambda call: waiting.append(call))
    started = time.monotonic()
    before = processor_seconds(front)
    console = sent = 0
    while (elapsed := time.monotonic() - started) < seconds:
        while sent < rate * (elapsed + BURST_SECONDS):
            time.sleep(max(started + sent / rate - time.monotonic(), 0))
            post({"model": "auto", "messages": [{"role": "user", "content": next(texts)}]})
            sent += 1
        page.evaluate("0")  # Playwright hears of the page's calls only while it is called.
        if waiting:
            console += cost_of(waiting.pop(0), front, page)
    total = processor_seconds(front) - before
    page.unroute_all(behavior="ignoreErrors")
    return (total - console) / elapsed, console / elapsed


def cost_of(call, front, page):
    time.sleep(SETTLE_SECONDS)
    before = processor_seconds(front)
    with page.expect_response(call.request.url):
        call.continue_()
    time.sleep(SETTLE_SECONDS)
    return processor_seconds(front) - before


def main():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.add_argument("--seconds", type=float, default=30, help="of each measurement")
    parser.add_argument("--rates", type=float, nargs="+", default=[20, 100], help="in requests a second")
    flags = parser.parse_args()
    harness.describe_machine(flags)
    with chat_backend() as backend, front_end(config_of(backend, backend)) as front, sync_playwright() as playwright:
        send_one_of_each(front)
        closed = idle_share(front, flags.seconds)
        page = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser")).new_page()
        page.goto(front.url_of("Management"))
        page.wait_for_selector(".requests li")
        opened = idle_share(front, flags.seconds)
        print(f"Idle: {closed:.3%} of a core, and {opened:.3%} with the console open, which adds {opened - closed:.3%}")
        for rate in flags.rates:
            load, console = under_load(front, page, rate, flags.seconds)
            added = f"the console adds {console:.3%} of a core, or {console / load:.2%} of that"
            print(f"{rate:g} requests a second take {load:.2%} of a core; {added}")


if __name__ == "__main__":
    main()
