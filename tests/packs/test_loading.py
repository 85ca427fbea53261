import shutil

import pytest

import sr_packs
from sr_export.pipeline import ExportOptions, export
from tests.samples import QUESTIONS, REQUEST, TEAM, edit_json, words


@pytest.fixture
def copy(d3_pack, tmp_path):
    return shutil.copytree(d3_pack, tmp_path / "copy")


def test_a_copied_pack_gives_the_same_answers(copy, d3_model):
    assert sr_packs.load(str(copy), threads=1, device="cpu").system_one(**REQUEST) == d3_model.system_one(**REQUEST)


def test_a_pack_is_found_by_name_or_by_its_unchanged_source(store, d3_checkpoint, tmp_path):
    checkpoint = shutil.copytree(d3_checkpoint, tmp_path / "mine")
    assert export(str(checkpoint), ExportOptions()) == store / "mine"
    assert sr_packs.load("mine").folder == sr_packs.load(checkpoint).folder == store / "mine"
    edit_json(checkpoint / "decision_config.json", lambda fields: fields.update(temperature=2))
    for other in (checkpoint, "someone/mine", "typo"):
        with pytest.raises(sr_packs.PackError, match=r"holds mine\. Run sr-export"):
            sr_packs.load(other)


@pytest.mark.parametrize("name", ["trunk.onnx", "stem.weights", "embeddings.npy", "tokenizer.json"])
@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_a_damaged_file_is_refused_by_name(copy, name, harm):
    data = (copy / name).read_bytes()
    (copy / name).write_bytes(data[:-1] + bytes([data[-1] ^ 1]) if harm == "flip" else data[:100])
    if harm == "remove":
        (copy / name).unlink()
    with pytest.raises(sr_packs.PackError, match=f"{name} (is damaged|cannot be read)"):
        sr_packs.load(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fields: fields.update(format_version=99), "format_version 99"),
        (lambda fields: fields.update(family="other"), "family 'other'"),
        (lambda fields: fields["graphs"].update(trunk="../trunk.onnx"), "outside the pack"),
        (lambda fields: fields["settings"].update(temperature=3), "known answers"),
        (lambda fields: fields.pop("limits"), "cannot be read"),
    ],
)
def test_a_manifest_that_does_not_hold_is_refused(copy, change, message):
    edit_json(copy / "pack.json", change)
    with pytest.raises(sr_packs.PackError, match=message):
        sr_packs.load(copy)


def test_the_length_limit_is_exact_and_nothing_is_cut(d3_pack, d3_model):
    tokens = d3_model.system_one(state=words(50), questions={"team": TEAM})["usage"]["input_tokens"]
    model = sr_packs.load(d3_pack, max_model_len=tokens)
    assert model.system_one(state=words(50), questions={"team": TEAM})["usage"]["input_tokens"] == tokens
    with pytest.raises(sr_packs.QuestionError, match=f"over {tokens} tokens") as caught:
        model.system_one(state=words(51), questions={"team": TEAM})
    assert (caught.value.question, caught.value.code) == ("team", "max_length_exceeded")
    with pytest.raises(sr_packs.PackError, match="choose 1 to 262144"):
        sr_packs.load(d3_pack, max_model_len=10**6)


@pytest.mark.parametrize("state", [None, 3, {"a": float("nan")}, {"a": object()}, "\ud800"])
def test_a_state_that_is_not_json_is_refused(d3_model, state):
    with pytest.raises(sr_packs.RequestError, match="state"):
        d3_model.system_one(state=state, questions=QUESTIONS)
