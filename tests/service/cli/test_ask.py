import io
import json
import sys

import pytest

from sr_service.cli.ask import main
from tests.samples import MARCO, MINILM, MOOD, REQUEST, TEAM, URGENT, assert_close, probabilities, words
from tests.standins.media import clip, file_of, picture

STATE = REQUEST["state"]


@pytest.fixture
def ask(capfd, monkeypatch):
    """The exit status, each line of the output, and the errors."""

    def run(*arguments, given=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given)))
        status = main(list(map(str, arguments)))
        out, err = capfd.readouterr()
        return status, list(map(json.loads, out.splitlines())), err

    return run


def lines_of(*bodies):
    return "\r\n".join(body if isinstance(body, str) else json.dumps(body) for body in bodies).encode("utf-8-sig")


@pytest.mark.parametrize(
    ("question", "flags"),
    [
        (URGENT, ""),
        (TEAM, "--option billing=Payments --option sales"),
        (MOOD, "--level calm --level annoyed --level angry"),
    ],
)
def test_one_question(ask, d3_pack, d3_model, question, flags):
    status, (answer,), _ = ask(
        question["instructions"], *flags.split(), "--model", d3_pack, given=f"{STATE}\n".encode()
    )
    wanted = d3_model.system_one(state=STATE, questions={"q": question})
    assert (status, answer["type"]) == (0, question["type"])
    assert_close(probabilities({"answers": {"q": answer}}), probabilities(wanted))


def test_a_checkpoint_is_exported_and_then_is_the_default(ask, store, d3_checkpoint, d3_model, tmp_path):
    (photo := tmp_path / "a.png").write_bytes(file_of(picture(64, 64)))
    (video := tmp_path / "a.mp4").write_bytes(clip(8))
    wanted = d3_model.system_one(state=STATE, questions={"q": URGENT}, images=[photo], videos=[video])
    for model in (["--model", d3_checkpoint], []):
        _, (answer,), _ = ask(URGENT["instructions"], "--state", STATE, "--image", photo, "--video", video, *model)
        assert_close(answer["noul"], wanted["answers"]["q"]["noul"])


def test_bad_lines_are_reported_by_number_and_the_rest_go_on(ask, d3_pack, d3_model, tmp_path):
    bad = {
        "{": "cannot be read",
        "[]": "Expected `object`",
        '{"state": "a", "state": "b"}': "given twice",
        "{}": "nothing to answer",
        '{"input": "a"}': "does not serve classify",
        json.dumps(REQUEST | {"images": ["missing.png"]}): "missing.png",
        json.dumps(REQUEST | {"modle": "a"}): "modle",
        json.dumps(REQUEST | {"state": words(9000)}): "8192",
    }
    (file := tmp_path / "a.jsonl").write_bytes(lines_of(REQUEST, "", *bad, REQUEST))
    status, (first, *failed, last), errors = ask("--requests", file, "--model", d3_pack)
    assert (status, first["line"], last["line"]) == (1, 1, 11)
    assert_close(probabilities(last), probabilities(d3_model.system_one(**REQUEST)))
    for number, (reply, cause) in enumerate(zip(failed, bad.values(), strict=True), 3):
        assert (reply["line"], cause in reply["error"]["message"]) == (number, True)
        assert f"line {number}: {reply['error']['message']}" in errors


@pytest.mark.parametrize(
    ("name", "body", "field"),
    [
        ("domain", {"input": "a"}, "results"),
        (MINILM, {"input": "a"}, "data"),
        (MARCO, {"query": "a", "documents": ["b"]}, "results"),
        ("qwen3-chat", {"messages": [{"role": "user", "content": "a"}], "max_tokens": 2}, "choices"),
    ],
)
def test_a_line_goes_to_the_route_that_its_fields_suit(ask, pack_of, name, body, field):
    status, (reply,), _ = ask("--requests", "-", "--model", pack_of(name), given=lines_of(body))
    assert (status, len(reply[field])) == (0, 1)


def test_an_input_that_fails_alone_is_reported_and_its_neighbours_kept(ask, pack_of):
    status, (reply,), errors = ask(
        "--requests", "-", "--model", pack_of("domain"), given=lines_of({"input": ["a", ""]})
    )
    assert (status, "label" in reply["results"][0]) == (1, True)
    assert "line 1: input 1: invalid_input" in errors


@pytest.mark.parametrize(
    ("flags", "given", "cause"),
    [
        ("--option a", b"a", "2 to 255"),
        ("--threads x", b"a", "--threads is 'x'"),
        ("", b"\xff", "not UTF-8"),
        ("", b"\n", "about nothing"),
    ],
)
def test_a_bad_question_gets_one_line(ask, d3_pack, flags, given, cause):
    status, out, errors = ask("Which?", "--model", d3_pack, *flags.split(), given=given)
    assert (status, out, errors.count("\n")) == (1, [], 1)
    assert cause in errors
