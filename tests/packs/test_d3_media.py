import shutil
import threading
from fractions import Fraction
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

import sr_packs
from sr_export.pipeline import ExportOptions, export
from sr_export.reference.d3 import Reference
from sr_packs.d3 import vision
from sr_packs.d3.visuals import Visual, Visuals, fit
from sr_packs.media import Media, images
from sr_packs.model import LoadOptions
from tests.samples import QUESTIONS, REQUEST, TEAM, assert_close, edit_json, expected, probabilities
from tests.standins.media import all_frames, clip, data_url, file_of, picture

ONE = {"state": "Look.", "questions": {"team": TEAM}}


@pytest.fixture(scope="module", params=["d3_pack", "d3_portable"])
def d3_model(request):
    """Both targets are held to these tests."""
    return sr_packs.load(request.getfixturevalue(request.param))


@pytest.fixture(scope="module")
def reference(d3_checkpoint):
    return Reference(d3_checkpoint)


@pytest.fixture
def encodings(monkeypatch):
    calls, encode = [], vision.encode
    monkeypatch.setattr(vision, "encode", lambda *given: calls.append(given[2].shape) or encode(*given))
    return calls


@pytest.mark.parametrize("sizes", [[(640, 480)], [(333, 251), (17, 90), (1001, 47)], [(1920, 1080)]])
def test_images_agree_with_transformers(d3_model, reference, sizes):
    pictures = [picture(*size, seed) for seed, size in enumerate(sizes)]
    reply = d3_model.system_one(**REQUEST, images=list(map(file_of, pictures)))
    assert_close(probabilities(reply), expected(reference, **REQUEST, images=pictures))


@pytest.mark.parametrize(
    ("container", "count", "rate", "indices"),
    [
        ("mp4", 25, 10, [0, 6, 12, 18, 24]),
        ("webm", 4, 2, [0, 1, 2, 3]),
        ("mov", 1, 30, [0]),
        ("matroska", 100, Fraction(30000, 1001), [0, 20, 40, 59, 79, 99]),
    ],
)
def test_videos_agree_with_transformers(d3_model, reference, container, count, rate, indices):
    data, photo = clip(count, rate, (150, 100), container), picture(70, 50)
    frames, times = [all_frames(data)[index] for index in indices], [float(index / rate) for index in indices]
    reply = d3_model.system_one(**REQUEST, images=[photo], videos=[data, data])
    wanted = expected(reference, **REQUEST, images=[photo], videos=[frames] * 2, times=[times] * 2)
    assert_close(probabilities(reply), wanted)


def test_frame_arrays_agree_with_transformers(d3_model, reference):
    frames = [picture(800, 450, seed) for seed in range(3)]
    reply = d3_model.system_one(**ONE, videos=[np.stack(frames)])
    assert_close(probabilities(reply), expected(reference, **ONE, videos=[frames]))


def test_sizes_and_positions_match_the_worked_examples(d3_model):
    fitted = [fit(size, 32, 65_536, 1_638_400) for size in [(64, 48), (400, 400), (640, 480), (1920, 1080)]]
    assert fitted == [(320, 224), (384, 384), (640, 480), (1696, 960)]
    assert fit((1920, 1080), 32, 0, 200_704) == (576, 320)
    settings = vision.VisionSettings(16, 2, (0, 0, 0), (1, 1, 1), 1, 2)
    layout = vision.Layout.of([Visual(b"", (2, 3), None, [])], settings, d3_model.tokenizer)
    assert layout.within(1, 10).T.tolist() == [
        [0, 1, 2, 2, 2, 2, 2, 2, 5, 6],
        [0, 1, 2, 2, 2, 3, 3, 3, 5, 6],
        [0, 1, 2, 3, 4, 2, 3, 4, 5, 6],
    ]


def test_every_form_of_one_image_gives_one_answer(d3_model, tmp_path):
    image = picture(90, 60)
    image.save(path := tmp_path / "a.png")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.handle_request).start()
        url = f"http://127.0.0.1:{server.server_port}/a.png"
        forms = [url, image, np.asarray(image), path, str(path), path.read_bytes(), data_url(path.read_bytes())]
        replies = [d3_model.system_one(**ONE, images=[form]) for form in forms]
    assert replies == replies[:1] * 7
    for wrong, message in [
        ([tmp_path / "b.png"], "cannot be read"),
        (str(path), "give a list"),
        ([np.ones((9, 9))], "uint8"),
    ]:
        with pytest.raises(sr_packs.RequestError, match=message):
            d3_model.system_one(**ONE, images=wrong)


def test_an_image_is_encoded_once_for_all_questions_and_later_requests(d3_pack, encodings):
    model, data = sr_packs.load(d3_pack), file_of(picture(320, 224))
    first = model.system_one(**REQUEST, images=[data, data])
    assert model.system_one(**REQUEST, images=[data, data]) == first
    assert encodings.count((2, 224, 320, 3)) == 1


def test_media_cache_is_partitioned_by_salt():
    visuals, data = Visuals(32, LoadOptions()), file_of(picture(64, 64))

    def read_image(cache_salt):
        return visuals.read(Media([data], cache_salt=cache_salt), max_tokens=10_000)[0]

    visuals.keep(Visual(read_image("a").key, (1, 1), None, [], np.zeros(1)))
    assert [read_image(cache_salt).features is not None for cache_salt in "ab"] == [True, False]


def test_the_cache_drops_what_was_used_longest_ago():
    visuals = Visuals(32, LoadOptions(media_cache_mb=1))
    for key in (b"a", b"b", b"c"):
        visuals.keep(Visual(key, (1, 1), None, [], np.zeros(400_000, np.uint8)))
        visuals.cached(b"a")
    assert [bool(visuals.cached(key)) for key in (b"a", b"b", b"c")] == [True, False, True]


def test_limits_trade_detail_for_time(d3_pack, encodings):
    model = sr_packs.load(d3_pack, max_image_pixels=20_000, max_video_frames=2)
    model.graph("vision")
    encodings.clear()
    model.system_one(**ONE, images=[picture(640, 480), picture(64, 48)], videos=[clip(50)])
    assert encodings == [(2, 96, 160, 3), (2, 96, 160, 3), (2, 64, 96, 3)]
    with pytest.raises(sr_packs.PackError, match="max_video_frames is 64"):
        sr_packs.load(d3_pack, max_video_frames=64)


def test_media_over_the_token_limit_are_never_decoded(d3_model, monkeypatch):
    monkeypatch.delattr(images, "upright_rgb")
    job = d3_model.prepare("", QUESTIONS, Media([file_of(picture(1280, 1280), "JPEG")] * 6))
    assert [failure.code for failure in job.failures] == ["max_length_exceeded"] * 3


@pytest.mark.parametrize("harm", ["file", "numbers"])
def test_the_tower_is_opened_and_checked_only_on_first_use(d3_pack, tmp_path, harm):
    pack = shutil.copytree(d3_pack, tmp_path / "pack")
    if harm == "file":
        (pack / "vision.weights").write_bytes(b"")
    else:
        edit_json(pack / "pack.json", lambda fields: fields["known_answers"][1]["values"].reverse())
    model = sr_packs.load(pack)
    assert model.system_one(**ONE)["answers"]
    with pytest.raises(sr_packs.PackError, match=r"vision\.weights is damaged" if harm == "file" else "known answers"):
        model.system_one(**ONE, images=[picture(64, 64)])


def test_a_text_only_pack_has_no_tower(d3_checkpoint, d3_pack, tmp_path):
    model = sr_packs.load(export(str(d3_checkpoint), ExportOptions(tmp_path / "pack", text_only=True)))
    assert not list(model.folder.glob("vision*"))
    assert model.system_one(**ONE) == sr_packs.load(d3_pack).system_one(**ONE)
    with pytest.raises(sr_packs.PackError, match="has no media limits"):
        sr_packs.load(model.folder, max_video_frames=4)
    with pytest.raises(sr_packs.RequestError, match="--text-only"):
        model.system_one(**ONE, images=[picture(64, 64)])
