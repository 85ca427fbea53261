"""The real Hub client against a small hub on loopback."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from sr_packs import catalog
from sr_packs.manifest import Manifest, sha256
from tests.samples import MINILM

COMMIT = "c0ffee" + "0" * 34


@pytest.fixture
def hub(d3_checkpoint):
    files = {path.name: path.read_bytes() for path in d3_checkpoint.iterdir()} | {"modeling_d3.py": b"raise SystemExit"}
    digests = {path.name: sha256(path) for path in d3_checkpoint.iterdir()}
    files["MODEL_MANIFEST.json"] = json.dumps({"files_sha256": digests, "licence": {"spdx": "MIT"}}).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            owner, _, _, revision, name = self.path[1:].split("/", 4)
            server.requests.append((revision, name))
            errors_by_owner = {"gated": (403, "GatedRepo"), "nobody": (401, "RepoNotFound")}
            status, code = errors_by_owner.get(owner, (200, "") if name in files else (404, "EntryNotFound"))
            status, code = (404, "RevisionNotFound") if revision == "v9" else (status, code)
            body = files[name] if status == 200 else b""
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", revision if len(revision) == 40 else COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = files, []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_export(store, tmp_path):
    def run(port, *arguments, **variables):
        env = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path / "hf")}
        env |= variables
        env.pop("HF_HUB_CACHE", None)
        process = subprocess.run(
            [sys.executable, "-m", "sr_export", *arguments], env=env, capture_output=True, text=True
        )
        assert "Traceback" not in process.stderr
        return process.returncode, process.stderr

    return run


def test_only_what_is_needed_is_downloaded_and_all_from_one_commit(hub, run_export, store):
    status, stderr = run_export(hub.server_port, "acme/tuned")
    assert status == 0
    assert "Downloading model-00001-of-00001.safetensors" in stderr
    manifest = Manifest.read(store / "tuned")
    assert (manifest.source.repo, manifest.source.revision, manifest.licence) == ("acme/tuned", COMMIT, "MIT")
    assert {revision for revision, name in hub.requests if name != "config.json"} == {COMMIT}
    assert "modeling_d3.py" not in {name for _, name in hub.requests}


def test_a_built_in_model_is_pinned_by_commit_and_digest(hub, run_export):
    status, stderr = run_export(hub.server_port, "vllm-sr/d3-edge")
    assert (status, "SHA-256" in stderr) == (1, True)
    assert {revision for revision, _ in hub.requests} == {catalog.built_in("vllm-sr/d3-edge").revision}


def test_unsupported_model_downloads_no_weights(hub, run_export):
    del hub.files["MODEL_MANIFEST.json"]
    hub.files["decision_config.json"] = hub.files["decision_config.json"].replace(
        b"noncausal_full_attention", b"prefix_bidir"
    )
    status, stderr = run_export(hub.server_port, "acme/turbo")
    assert (status, "'prefix_bidir'" in stderr) == (1, True)
    assert not [name for _, name in hub.requests if name.endswith(".safetensors")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gated/model"], "access to gated/model is forbidden"),
        (["nobody/model"], "was not found on the Hub"),
        (["acme/tuned", "--revision", "v9"], "has no revision 'v9'"),
        (["/no/such/directory"], "'/no/such/directory'"),
        (["d3-edge"], "give vllm-sr/d3-edge"),
        (["vllm-sr/D3-Edge"], "write it as vllm-sr/d3-edge"),
    ],
)
def test_unavailable_source_gives_one_error(hub, run_export, arguments, message):
    status, stderr = run_export(hub.server_port, *arguments)
    assert (status, stderr.count("\n")) == (1, 1)
    assert message in stderr


def test_no_network_gets_one_message(run_export):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        status, stderr = run_export(closed.getsockname()[1], "acme/tuned")
    assert (status, stderr.count("\n")) == (1, 1)
    assert "check the network" in stderr


def test_pickled_weights_are_named_and_not_downloaded(hub, run_export):
    for name in [name for name in hub.files if name.startswith("model")] + ["MODEL_MANIFEST.json"]:
        del hub.files[name]
    hub.files["pytorch_model.bin"] = b"never fetched"
    status, stderr = run_export(hub.server_port, "acme/old")
    assert (status, "a pickle" in stderr, "hf download acme/old" in stderr) == (1, True, True)
    assert hub.requests.count((COMMIT, "pytorch_model.bin")) == 1  # A download would ask again.


def test_offline_a_model_exports_again_from_what_its_first_export_fetched(hub, run_export):
    assert run_export(hub.server_port, "acme/tuned")[0] == 0
    hub.requests.clear()
    status, stderr = run_export(hub.server_port, "acme/tuned", HF_HUB_OFFLINE="1")
    assert (status, hub.requests, "HF_HUB_OFFLINE" in stderr) == (0, [], False), stderr


REQUIRED_FILES = [
    *("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"),
    *("modules.json", "1_Pooling/config.json", "sentence_bert_config.json"),
]


def populate_cache(names, tmp_path, listing):
    """A cache that holds these files of MiniLM, and knows of the others only if it has the commit's listing."""
    snapshot = Path(snapshot_download(MINILM, allow_patterns=REQUIRED_FILES))
    repository = tmp_path / "hf/hub" / snapshot.parents[1].name
    for subdirectory in ["refs", *(["trees"] if listing else [])]:
        shutil.copytree(snapshot.parents[1] / subdirectory, repository / subdirectory)
    for name in names:
        link = repository / "snapshots" / snapshot.name / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(snapshot / name)


@pytest.mark.parametrize("listing", [False, True])
def test_offline_the_needed_files_are_enough(hub, run_export, store, pack_of, tmp_path, listing):
    populate_cache(REQUIRED_FILES, tmp_path, listing)
    status, stderr = run_export(hub.server_port, MINILM, HF_HUB_OFFLINE="1")
    assert (status, hub.requests) == (0, [])
    assert "config_sentence_transformers.json" in stderr
    offline, online = Manifest.read(store / "all-MiniLM-L6-v2"), Manifest.read(pack_of(MINILM))
    assert (offline.files, offline.limits) == (online.files, online.limits)


@pytest.mark.parametrize(
    ("missing", "listing"),
    [("config.json", False), ("model.safetensors", False), ("1_Pooling/config.json", False), ("modules.json", True)],
)
def test_offline_a_missing_file_is_named(hub, run_export, tmp_path, missing, listing):
    populate_cache(set(REQUIRED_FILES) - {missing}, tmp_path, listing)
    status, stderr = run_export(hub.server_port, MINILM, HF_HUB_OFFLINE="1")
    assert (status, f"{missing} of {MINILM} is not in the cache" in stderr) == (1, True)
