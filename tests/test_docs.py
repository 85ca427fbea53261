"""Each page's commands and Python examples, run in order. Ports are free ones, and large models small ones.

In a guide, each line of a `text` block must be in the output of the command before it.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.fronting import chat_backend, front_end
from tests.samples import MARCO, MINILM, NER, REQUEST, ROOT, SMOL, assert_close, probabilities
from tests.serving import serve
from tests.standins.media import picture

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
# They install, need another machine or a daemon, or would run the tests again. Other tests stand in for most.
NOT_RUN = re.compile(r"python3 -m venv|pip |sudo |scp |docker |kubectl |serve run|tests/run|\.ci/run|--device openvino")
CODING_AGENTS = re.compile(r"\b(claude|codex)\b")  # The tests do not install them.
ENDS_BY_ITSELF = {"--dry-run", "--status", "--check", "--list-devices"}
ECHO_BACKEND = "examples/echo_backend.py"
IN_EXAMPLES = {"8899": "0", "flan-t5-base": "flan-t5-small", "SmolLM2-360M": "SmolLM2-135M"}


def blocks(page):
    return re.findall(r"^```(sh|python|json|text|yaml)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(block):
    """A command goes on over the lines that are indented."""
    if CODING_AGENTS.search(block):
        return []
    found = re.split(r"\n(?=\S)| && ", block.replace(".venv/bin/", "").strip())
    return [command for command in found if not NOT_RUN.search(command)]


def replaced(text, replacements):
    return re.sub("|".join(map(re.escape, replacements)), lambda found: replacements[found[0]], text)


def is_excerpt(shown, whole):
    """Whether `shown` is some part of `whole`, with keys or items left out."""
    parts = whole.values() if isinstance(whole, dict) else whole if isinstance(whole, list) else ()
    return agrees(shown, whole) or any(is_excerpt(shown, part) for part in parts)


def agrees(shown, actual):
    if isinstance(shown, dict) and isinstance(actual, dict):
        return all(key in actual and agrees(value, actual[key]) for key, value in shown.items())
    if isinstance(shown, list) and isinstance(actual, list):
        return all(any(agrees(item, other) for other in actual) for item in shown)
    return shown == actual


class Reader:
    """Someone who follows a page. A server runs until the page starts another."""

    def __init__(self, replacements, stack, backends):
        self.replacements, self.stack, self.backends, self.output = replacements, stack, backends, ""

    def localised(self, text):
        return replaced(text, self.replacements)

    def type(self, command):
        words = shlex.split(command := self.localised(command), comments=True)
        if ECHO_BACKEND in words:
            return self.start_echo_backend(port=words[-1])
        if "sr-serve" not in words or ENDS_BY_ITSELF & set(words):
            command = command.replace("--status", f"--status --management-port {self.localised(':8080')[1:]}")
            return self.run(["bash", "-eo", "pipefail", "-c", command.replace("curl ", "curl --fail-with-body ")])
        self.stack.close()
        flags = words[words.index("sr-serve") + 1 :]
        # The shell reads the variables that stand before the command.
        self.run(["bash", "-c", f"{command.partition('sr-serve')[0]} env -0"])
        environment = dict(variable.split("=", 1) for variable in self.output.split("\0") if variable)
        if "--config" in flags or "-e" in flags:
            config, flags = (Path(flags[1]), flags[2:]) if "--config" in flags else (None, flags)
            front = self.stack.enter_context(front_end(config, *flags, environment=environment))
            urls = {":8899": front.url, ":8080": front.url_of("Management")}
        else:
            urls = {":8100": self.stack.enter_context(serve(*flags)).url}
        self.replacements |= {port: f":{url.rpartition(':')[2]}" for port, url in urls.items()}
        return None

    def start_echo_backend(self, port):
        process = subprocess.Popen([sys.executable, ECHO_BACKEND, "0"], stdout=subprocess.PIPE, text=True)
        self.backends.enter_context(process)
        self.backends.callback(process.terminate)
        self.replacements[f"127.0.0.1:{port}"] = process.stdout.readline().split()[-1]

    def run(self, command):
        # A port that no server of ours has taken over may be a stranger's.
        assert not re.search(r"127\.0\.0\.1:(8100|8899|8080)\b", command[-1])
        ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert ended.returncode == 0, f"{command[-1]}\n{ended.stdout}{ended.stderr}"
        self.output = ended.stdout


@pytest.fixture
def reader(page, store, d3_checkpoint, d3_pack, pack_of, t5_pack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("d3-edge", "my-fine-tune"):
        shutil.copytree(d3_checkpoint, tmp_path / "checkpoints" / name if name == "d3-edge" else name)
    for example in shutil.copytree(ROOT / "examples", Path("examples")).glob("*.*"):
        example.write_text(replaced(example.read_text(), IN_EXAMPLES))
    picture(64, 64).save("parcel.jpg")
    Path("requests.jsonl").write_text(json.dumps(REQUEST))
    if page.name != "README.md":  # The README starts from nothing. The other pages follow on from it.
        store.mkdir()
        text = page.read_text()
        text += "".join((ROOT / file).read_text() for file in re.findall(r"--config (examples/\S+)", text))
        named = [name for name in (MINILM, NER, MARCO, SMOL) if name in text]
        for name, pack in {"d3-edge": d3_pack, "flan-t5-small": t5_pack, **{n: pack_of(n) for n in named}}.items():
            shutil.copytree(pack, store / Path(name).name, copy_function=os.link)
    with chat_backend() as backend, ExitStack() as backends, ExitStack() as stack:
        ends = dict.fromkeys(("127.0.0.1:8001", "127.0.0.1:8002"), backend.address)
        yield Reader({"vllm-sr/d3-edge": str(tmp_path / "checkpoints/d3-edge"), **ends}, stack, backends)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if any(k == "python" or (k == "sh" and commands(b)) for k, b in blocks(p))],
    ids=lambda p: p.name,
)
def test_the_examples_run(page, reader):
    for kind, block in blocks(page):
        if kind == "python":
            reader.run([sys.executable, "-c", reader.localised(block)])
        for command in commands(block) if kind == "sh" else ():
            reader.type(command)
        if kind == "json" and "answers" in (shown := json.loads(block)):
            reply = json.loads(reader.output)
            assert (reply["model"], reply["usage"]) == (shown["model"], shown["usage"])
            assert_close(probabilities(reply), probabilities(shown))
        if kind == "text" and page in GUIDES:
            for line in block.splitlines():
                assert line.strip() in reader.output


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_guide_shows_its_config_as_the_file_has_it(page):
    config = yaml.safe_load((ROOT / re.search(r"examples/[\w-]+\.yaml", page.read_text())[0]).read_text())
    for kind, block in blocks(page):
        assert kind != "yaml" or is_excerpt(yaml.safe_load(block), config), block


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], file
