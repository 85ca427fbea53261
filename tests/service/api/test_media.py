import base64
import json

import pytest
import typesafe_sdk
from PIL import ImageOps

from tests.samples import REQUEST, TEAM, URGENT
from tests.standins.media import all_frames, clip, cut_clip, data_url, file_of, picture

FIRST, SECOND = file_of(picture(90, 60, 1)), file_of(picture(50, 70, 2), "JPEG")
CLIP = clip(8)


def asset(data, **fields):
    return {"type": "image", "data_base64": base64.b64encode(data).decode(), **fields}


def test_data_urls_and_assets_mean_the_same(call, d3_model):
    wanted = d3_model.system_one(**REQUEST, images=[FIRST, SECOND], videos=[CLIP])
    urls = {"images": [data_url(FIRST, "image/jpeg"), data_url(SECOND)], "videos": [data_url(CLIP, "video/webm")]}
    assets = {"<v>": asset(CLIP, type="video"), "<b>": asset(SECOND), "<a>": asset(FIRST, format="png")}
    for path in ("/v1/systemone", "/v1/decisions"):
        assert call(path, REQUEST | urls).json() == wanted
        assert (
            call(path, REQUEST | {"assets": assets, "state": ["<a>", "<b>", "<v>", REQUEST["state"]]}).json() == wanted
        )


def test_the_sdks_multipart_form(server, d3_model):
    first, second = typesafe_sdk.Image(FIRST), typesafe_sdk.Image(SECOND)
    cases = [
        ([first, second, "Two."], "Is it?", "Two.", "Is it?", [FIRST, SECOND]),
        (first, "Is it?", "", "Is it?", [FIRST]),
        (
            {"old": second, "new": first},
            f"Is {first} better?",
            {"old": "[image 1]", "new": "[image 2]"},
            "Is [image 2] better?",
            [SECOND, FIRST],
        ),
    ]
    with typesafe_sdk.TypeSafeClient(base_url=server.url, api_key="any") as client:
        for state, asked, read_state, read_question, files in cases:
            reply = client.system_one(state=state, questions={"q": typesafe_sdk.Noul(instructions=asked)})
            wanted = d3_model.system_one(
                state=read_state, questions={"q": URGENT | {"instructions": read_question}}, images=files
            )
            assert reply.nouls["q"].noul == wanted["answers"]["q"]["noul"]
        with pytest.raises(typesafe_sdk.TypeSafeUnprocessableEntityError, match="no media within a question"):
            client.system_one(state="x", questions={"q": typesafe_sdk.Choice(criteria={"a": first, "b": second})})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"images": ["photo.png"]}, "image_malformed"),
        ({"images": ["data:image/png;base64,@@"]}, "image_malformed"),
        ({"images": [data_url(FIRST), data_url(SECOND[:400])]}, "image_malformed"),
        ({"videos": [data_url(FIRST)]}, "video_format"),
        ({"assets": {"<a>": asset(FIRST)}}, "asset_unreferenced"),
        ({"assets": {"": asset(FIRST)}}, "asset_malformed"),
        ({"assets": {"<a>": {}}, "state": "<a>"}, "asset_malformed"),
        ({"assets": {"<a>": {"part": "x"}}, "state": "<a>"}, "multipart_malformed"),
    ],
)
def test_bad_media_get_the_contracts_reason(call, change, reason):
    reply = call("/v1/systemone", REQUEST | change)
    assert (reply.status_code, reply.json()["reason"]) == (400, reason)


def test_the_server_opens_no_path_or_url(call, server, tmp_path):
    (tmp_path / "a.png").write_bytes(FIRST)
    for place in (str(tmp_path / "a.png"), (tmp_path / "a.png").as_uri(), f"{server.url}/health"):
        assert "is not a base64 data URL" in call("/v1/systemone", REQUEST | {"images": [place]}).json()["detail"]


@pytest.mark.parametrize(
    "names", [["file", "request"], ["request"], ["request", "file", "spare"], ["request", "file", "file"]]
)
def test_a_malformed_form(call, names):
    request = json.dumps({"state": "<a>", "questions": {"q": TEAM}, "assets": {"<a>": {"part": "file"}}})
    reply = call("/v1/systemone", files=[(name, (name, request if name == "request" else FIRST)) for name in names])
    assert (reply.status_code, reply.json()["reason"]) == (400, "multipart_malformed")


@pytest.mark.parametrize("boundary", ["", "; boundary=x"])
def test_a_form_that_is_cut_off(call, boundary):
    reply = call(
        "/v1/decisions", content=b"--x\r\nContent-", headers={"content-type": f"multipart/form-data{boundary}"}
    )
    assert (reply.status_code, reply.json()["reason"]) == (400, "multipart_malformed")


def test_refused_media_fail_only_their_own_entry(call):
    states = call("/v1/decisions", {"states": {"a": REQUEST | {"images": [data_url(b"x")]}, "b": REQUEST}}).json()[
        "states"
    ]
    assert [answer["error"] for answer in states["a"]["answers"].values()] == ["invalid_input"] * 3
    assert states["b"]["answers"]["team"]["choice"] in TEAM["criteria"]


def test_the_card_tells_of_media(call):
    d3, t5 = call("/v1/models").json()["data"]
    assert (d3["modalities"], t5["modalities"]) == (["text", "image", "video"], ["text"])
    assert (d3["limits"]["image_max_pixels"], d3["limits"]["video_max_frames"]) == (1_638_400, 32)


def test_mirrored_and_cut_clips_are_read_as_players_show_them(call, d3_model):
    def get_answers(data):
        return call("/v1/systemone", REQUEST | {"videos": [data_url(data, "video/mp4")]}).json()["answers"]

    original = clip(24)
    assert get_answers(cut_clip(original, 5, "mp4")) == get_answers(cut_clip(original, 12, "mp4"))
    mirrored = clip(1, hflip=True)
    frames = [ImageOps.mirror(frame) for frame in all_frames(mirrored)]
    assert get_answers(mirrored) == d3_model.system_one(**REQUEST, videos=[frames])["answers"]
