import json
import re

import pytest

import sr_packs
from sr_export.cli import main
from sr_export.errors import ExportError
from sr_export.quantization import calibration, drift, evaluation_set
from sr_packs.manifest import Manifest
from tests.samples import URGENT, words

TEXTS = ["Où est la gare ?", "你好，世界", "The kettle is on, and the bread is nearly done."]  # noqa: RUF001


@pytest.fixture
def texts_file(tmp_path):
    path = tmp_path / "texts.txt"
    path.write_text("\n".join(TEXTS), "utf-8")
    return path


@pytest.fixture
def run_export(tmp_path, monkeypatch):
    monkeypatch.setattr(drift, "ACCEPT_DRIFT_TIMEOUT_SECONDS", 0)
    flags = ["--output", str(tmp_path / "pack"), "--precision=int8", "--accept-drift"]
    return lambda source, *extra_flags: main([str(source), *flags, *map(str, extra_flags)])


def test_built_in_calibration_shares_no_6_gram_with_the_evaluation_set():
    def collect_ngrams(texts):
        split = [re.findall(r"\w+", text.lower()) for text in texts]
        return {tuple(tokens[start : start + 6]) for tokens in split for start in range(max(1, len(tokens) - 5))}

    calibrated, evaluated = (
        collect_ngrams(calibration.load_default_texts().texts),
        collect_ngrams(evaluation_set.list_texts(None)),
    )
    assert min(len(calibrated), len(evaluated)) > 500
    assert not calibrated & evaluated


@pytest.mark.parametrize("name", ["d3", "qwen3-chat", "vela3", "pii", "nli", "embedding", "reranker"])
def test_calibration_changes_every_familys_weights_and_leaves_no_file(
    name, d3_checkpoint, source_of, run_export, texts_file, tmp_path
):
    source, pack = d3_checkpoint if name == "d3" else source_of(name), tmp_path / "pack"
    texts_file.write_text("\n".join([*TEXTS, words(300)]), "utf-8")
    assert run_export(source, "--calibration", "none") == 0
    uncalibrated = Manifest.read(pack).files
    assert run_export(source, "--calibration", texts_file) == 0
    calibrated = sr_packs.load(pack).manifest.files
    assert {path.name for path in pack.iterdir()} == {"pack.json", *uncalibrated}
    changed = {name for name in uncalibrated if uncalibrated[name] != calibrated[name]}
    assert changed
    assert "vision.weights" not in changed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r", " \n\n"])
def test_encoding_and_newlines_do_not_change_the_texts(texts_file, encoding, newline):
    clean = calibration.read_calibration(texts_file)
    assert sorted(clean.texts) == sorted(TEXTS)
    texts_file.write_bytes((newline.join(TEXTS) + newline).encode(encoding))
    assert calibration.read_calibration(texts_file) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXTS[0].encode("cp1252"), "save it as plain UTF-8"),
        (b"PK\3\4\24\0\0\0", "is not plain text"),
        (b" \r\n", "is empty"),
        (b'{"input": "Hello"}', "--panel"),
    ],
)
def test_invalid_file_error_names_the_path(texts_file, content, message):
    texts_file.write_bytes(content)
    with pytest.raises(ExportError, match=f"texts.txt.*{message}"):
        calibration.read_calibration(texts_file)


@pytest.mark.parametrize(
    "request_body",
    [
        {"state": TEXTS[0], "questions": {"q": URGENT}},
        {"input": ["Hello", f"Bonjour.\n{TEXTS[0].upper()}"]},
        {"messages": [{"role": "user", "content": TEXTS[0]}]},
    ],
)
def test_text_also_in_the_evaluation_set_is_rejected(
    request_body, d3_checkpoint, run_export, texts_file, tmp_path, capsys
):
    (tmp_path / "mine.jsonl").write_text(json.dumps(request_body))
    assert run_export(d3_checkpoint, "--calibration", texts_file, "--panel", tmp_path / "mine.jsonl") == 1
    assert re.search("la gare.* is in both .*texts.txt and mine.jsonl", capsys.readouterr().err)


def test_a_long_file_is_read_only_up_to_the_budget(source_of, run_export, monkeypatch, caplog):
    monkeypatch.setattr(calibration, "MAX_TOKENS", 1)
    assert run_export(source_of("embedding")) == 0
    assert "Calibration has its 1 tokens after 1% of the text" in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--calibration=texts.txt"], "add --precision int8"),
        (["--precision=int8", "--calibration=missing.txt"], "missing.txt cannot be read"),
        (["--precision=int4"], "int4 is for chat models, and .*tiny-d3 is not one"),
        (["--precision=int4", "--target=portable"], "use --target cpu"),
    ],
)
def test_incompatible_flags_are_rejected(d3_checkpoint, flags, message, capsys):
    assert main([str(d3_checkpoint), *flags]) == 1
    assert re.search(message, capsys.readouterr().err)


def test_int4_checks_drift_and_needs_format_2(source_of, pack_of, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(drift, "_MIN_AGREEMENT", 1.0)
    flags = ["--output", str(tmp_path / "pack"), "--precision=int4", "--calibration=none"]
    assert main([source_of("qwen3-chat"), *flags]) == 1
    assert re.search("int4 agrees with float32 on .* under the 100% required.*--accept-drift", capsys.readouterr().err)
    versions = [Manifest.read(pack_of("qwen3-chat", precision)).format_version for precision in ("int8", "int4")]
    assert versions == [1, 2]
