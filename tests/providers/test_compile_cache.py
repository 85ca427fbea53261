"""The cache of compiled programs, with files written as a provider would. test_openvino.py has a real provider."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

from sr_packs.loading import load_folder
from sr_packs.model import LoadOptions
from sr_providers import CPU, Device, Graph, Runtime
from sr_providers.compile_cache import CacheEntry
from tests.samples import QUESTIONS, words

GPU = Device.named("rocm:0")
KILLED_WHILE_WRITING = """
import os, sys
from pathlib import Path
from sr_providers import Device
from sr_providers.compile_cache import CacheEntry
entry = CacheEntry(Path(sys.argv[1]), 2500, "pack", Device.named("rocm:0"), False)
with entry.compiling("graph"):
    (entry.folder / "graph/half").write_bytes(b"half")
    os._exit(1)
"""


def open_entry(root, pack="pack", device=GPU, float16=False):
    return CacheEntry(root, 2500, pack, device, float16)


def write_program(entry, name="program"):
    with entry.compiling("graph"):
        (entry.folder / "graph" / name).write_bytes(bytes(1000))
    return entry.folder / "graph" / name


def programs(entry):
    with entry.compiling("graph"):
        return sorted(path.name for path in (entry.folder / "graph").iterdir())


def test_each_pack_device_precision_and_version_has_its_own_entry(tmp_path, monkeypatch):
    variants = [{}, {"pack": "other"}, {"device": Device.named("rocm:1")}, {"float16": True}]
    folders = [open_entry(tmp_path, **variant).folder for variant in variants]
    assert open_entry(tmp_path).folder == folders[0]
    monkeypatch.setattr("onnxruntime.__version__", "99")
    assert len({*folders, open_entry(tmp_path).folder}) == 5


def test_only_whole_programs_are_offered_again(tmp_path):
    entry = open_entry(tmp_path)
    write_program(entry, "whole")
    write_program(entry, "cut").write_bytes(bytes(10))
    assert programs(entry) == ["whole"]
    subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path], check=False)
    assert (entry.folder / "graph/half").exists()
    assert programs(open_entry(tmp_path)) == ["whole"]


def test_the_oldest_entry_that_is_not_in_use_is_evicted_and_nothing_else(tmp_path, caplog):
    (tmp_path / "notes").write_bytes(bytes(5000))
    in_use = open_entry(tmp_path, "oldest")
    kept = write_program(in_use)
    os.utime(in_use.folder, (0, 0))
    evicted = write_program(open_entry(tmp_path, "closed"))
    newest = open_entry(tmp_path, "newest")
    assert write_program(newest).exists() and kept.exists() and not evicted.exists()
    assert not write_program(newest, "too much").exists() and "--compile-cache-gib" in caplog.text
    assert newest.folder_for("large", weight_bytes=3000) is None
    assert (tmp_path / "notes").exists()


def test_nothing_is_kept_on_a_full_disk(tmp_path, monkeypatch, caplog):
    entry = open_entry(tmp_path)
    write_program(entry, "earlier")
    usage = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    write_program(entry, "perhaps cut short")
    assert programs(entry) == ["earlier"] and "nearly full" in caplog.text
    assert entry.folder_for("graph", 1000) and not entry.folder_for("other", 1000)


def test_a_model_loads_where_the_cache_cannot_be_written(d3_portable, tmp_path, caplog):
    device = Device(replace(CPU.provider, name="keeps", with_cache=lambda options, _: options))
    (tmp_path / "file").touch()  # Permissions would not stop root.
    model = load_folder(d3_portable, Runtime(device), LoadOptions(compile_cache_dir=str(tmp_path / "file/cache")))
    assert model.runtime.compile_cache is None and "cannot be kept in" in caplog.text


def test_a_kept_program_that_gives_wrong_answers_is_compiled_anew(d3_portable, tmp_path, monkeypatch, caplog):
    def compile_or_read(options, folder):
        if not (folder / "sign").exists():
            (folder / "sign").write_text("+1")
        return options

    def run_with_sign(graph, inputs, run=Graph.run):
        sign = int(next(tmp_path.glob("*/stem/sign")).read_text())
        return {name: sign * output for name, output in run(graph, inputs).items()}

    monkeypatch.setattr(Graph, "run", run_with_sign)
    runtime = Runtime(Device(replace(CPU.provider, name="keeps", with_cache=compile_or_read)))
    options = LoadOptions(compile_cache_dir=str(tmp_path))
    load_folder(d3_portable, runtime, options)
    next(tmp_path.glob("*/stem/sign")).write_text("-1")
    assert load_folder(d3_portable, runtime, options).runtime.compile_cache.written == 3
    assert "anew" in caplog.text


def test_no_text_within_the_limit_meets_a_new_shape_after_the_warm_up(d3_portable, monkeypatch):
    shapes = set()

    def recording(graph, inputs, run=Graph._run_to_host):
        shapes.add(tuple((name, array.shape) for name, array in inputs.items()))
        return run(graph, inputs)

    monkeypatch.setattr(Graph, "_run_to_host", recording)
    device = Device(replace(CPU.provider, name="shapes", bucketed_units=".*"))
    model = load_folder(d3_portable, Runtime(device), LoadOptions(max_model_len=1024, warm_up_tokens=1024))
    warmed = set(shapes)
    for count in (1, 30, 100, 300, 600):
        model.system_one(state=words(count), questions=QUESTIONS)
    assert shapes == warmed
