"""`sr-packs`, on real packs and beside real servers."""

import gc
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

import sr_packs
from sr_export.pipeline import ExportOptions, export
from sr_export.staging import staged
from sr_packs.cli import main
from sr_packs.manifest import Manifest
from sr_providers import CPU
from sr_providers.compile_cache import CacheEntry
from tests.fronting import front_end
from tests.samples import REQUEST


@pytest.fixture
def add(store, d3_pack):
    return lambda name: shutil.copytree(d3_pack, store / name)


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return run


@pytest.fixture
def untidy(add, store):
    add("good")
    add(".killed.partial")
    (add("cut") / "pack.json").write_text("[1, ")
    (add("lacking") / "tokenizer.json").unlink()
    newer = add("newer") / "pack.json"
    newer.write_text(json.dumps(json.loads(newer.read_bytes()) | {"format_version": 99}))
    (store / "notes").mkdir()
    (store / "notes/todo.txt").write_text("mine")


def everything_in(folder):
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def test_a_store_that_does_not_exist_is_empty(store, run):
    assert "is empty" in run()
    assert run("verify", "--json") == {"packs": []}
    assert not store.exists()


def test_every_folder_is_listed_shown_and_only_packs_are_removed(untidy, store, run, d3_pack, d3_checkpoint):
    packs = {pack["name"]: pack for pack in run("--json")["packs"]}
    assert {name: pack["state"] for name, pack in packs.items()} == {
        ".killed.partial": "half-made",
        "cut": "damaged",
        "good": "ok",
        "lacking": "damaged",
        "newer": "newer",
        "notes": "no pack",
    }
    size = sum(len(path.read_bytes()) for path in d3_pack.iterdir())
    assert [packs["good"][key] for key in ("bytes", "precision", "source")] == [size, "float32", str(d3_checkpoint)]
    assert run("show", "good", "--json")["files"] == Manifest.read(d3_pack).files
    for name in packs:
        assert name in run("list")
        assert packs[name]["state"] in run("show", name)
        run("remove", name, status=name == "notes")
    assert everything_in(store) == [store / "notes/todo.txt"]


def test_verify_names_every_damaged_file(untidy, store, run):
    assert run("verify", "good") == "good: ok\n"
    for name in ("stem.weights", "trunk.weights"):
        data = bytearray((store / "good" / name).read_bytes())
        data[-1] ^= 1
        (store / "good" / name).write_bytes(data)
    problems = {pack["name"]: pack["problems"] for pack in run("verify", "--json", status=1)["packs"]}
    assert {name: len(found) for name, found in problems.items()} == {"cut": 1, "good": 2, "lacking": 1, "newer": 1}
    assert "stem.weights is damaged" in problems["good"][0]


def test_nothing_outside_the_store_is_removed(add, store, run, d3_pack, tmp_path):
    outside = shutil.copytree(d3_pack, tmp_path / "outside")
    pack = add("good")
    (store / "link").symlink_to(outside)
    (store / "dangling").symlink_to(tmp_path / "nowhere")
    (store / ".compiled").symlink_to(outside)
    before = everything_in(tmp_path)
    for name in ("..", ".", "", "../outside", outside, pack, "good/", "good/..", "link", "dangling", ".compiled", "*"):
        run("remove", name, status=1)
    assert everything_in(tmp_path) == before

    (pack / "folder").symlink_to(outside)
    (pack / "tokenizer.json").unlink()
    (pack / "tokenizer.json").symlink_to(outside / "tokenizer.json")
    (store / ".good.old").symlink_to(outside)
    run("remove", "good")
    assert everything_in(tmp_path) == [path for path in before if pack not in path.parents]


def test_a_users_own_file_keeps_a_pack(add, run):
    (add("good") / "notes.txt").write_text("mine")
    assert "holds notes.txt" in run("remove", "good", status=1)
    run("verify", "good")


def test_a_pack_that_is_being_written_is_left_alone(add, run):
    with staged(add("good")) as folder:
        for name in ("good", folder.name):
            assert "good is being written" in run("remove", name, status=1)
        assert folder.exists()


def test_a_loaded_pack_is_in_use_even_if_the_store_takes_no_marks(add, store, run):
    add("good")
    (store / ".in-use").touch()  # Root may write to a read-only folder, so a file stands in the way instead.
    model = sr_packs.load("good")
    (store / ".in-use").unlink()
    assert "good is in use" in run("remove", "good", status=1)
    del model
    gc.collect()
    run("remove", "good")


def test_a_front_end_keeps_its_pack_while_its_worker_is_down(add, run, d3_checkpoint):
    pack = add("good")
    deployments = {"primary": {"artifact": "good", "public_name": "judge"}}
    listeners = [{"name": "main", "port": 0, "apis": {"systemone": {}}}]
    with front_end({"listeners": listeners, "global": {"model_catalog": {"deployments": deployments}}}, "-e") as front:
        export(str(d3_checkpoint), ExportOptions(pack))  # The folder that was locked is gone.
        os.kill(front.replicas("primary")[0]["pid"], signal.SIGKILL)
        front.wait_for(lambda: front.replicas("primary")[0]["pid"] is None)
        assert "good is in use" in run("remove", "good", status=1)
        front.wait_for(lambda: front.status["ready"])
        assert front.http.post("/v1/systemone", json=REQUEST).status_code == 200
        mistyped = front.http.post("/v1/systemone", json=REQUEST | {"model": "jugde"})
        assert mistyped.status_code == 404
        assert "did you mean judge?" in mistyped.text
    run("remove", "good")


def test_compiled_programs_go_with_the_last_copy_of_their_pack(add, store, run):
    digest = Manifest.read(add("one")).files_digest
    add("two")
    own, other = (CacheEntry(store / ".compiled", 2**30, each, CPU, False).folder for each in (digest, "0" * 64))
    gc.collect()
    run("remove", "one")
    assert own.exists()
    run("remove", "two")
    assert (own.exists(), other.exists()) == (False, True)
