"""Omni against Transformers' own classes, its WAV reader, and upstream's bundles."""

import hashlib
import json
import shutil
import struct
from functools import cache

import numpy as np
import onnx
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import sr_packs
from sr_export.cli import main
from sr_export.pipeline import ExportOptions, export
from sr_packs.media import MediaError, wav
from sr_packs.omni import audio
from tests.samples import TEXTS, assert_close, edit_json, words
from tests.serving import checked, serve
from tests.standins.media import file_of, picture
from tests.standins.omni import QUERY, Omni, audio_part, image_part, resampled, sound, wav_of

CLIP = audio_part(wav_of(sound(0.75, 16_000), 16_000))
PICTURE = image_part(file_of(picture(23, 19)))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    @cache
    def make(variant):
        """Mini is portable, and Nano has the real whisper-tiny."""
        speech = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder if variant == "nano" else None
        reference = Omni(tmp_path_factory.mktemp(variant) / variant, variant, speech=speech)
        options = ExportOptions(reference.folder.with_name("pack"), target="cpu" if speech else "portable")
        return reference, sr_packs.load(export(str(reference.folder), options))

    return make


def vectors(model, inputs, **options):
    return np.array([item["embedding"] for item in model.embed(inputs, **options)["data"]])


def assert_same(found, expected):
    assert_close(found, np.array(expected))
    assert (np.sum(found * np.array(expected), axis=1) >= 0.99999).all()


@pytest.mark.parametrize("variant", ["nano", "mini"])
def test_each_modality_matches_transformers(made, variant):
    reference, model = made(variant)
    pictures = [picture(200, 90), picture(23, 19, 1)]
    clips = [(sound(1.25, 44_100, 2), 44_100)]
    clips += [(sound(0.8, 22_050), 22_050), (sound(21, 48_000), 48_000)] if variant == "mini" else []
    inputs = [
        *TEXTS[:3],
        *(image_part(file_of(each)) for each in pictures),
        *(audio_part(wav_of(*clip)) for clip in clips),
    ]
    expected = [*(reference.of_text(text.strip()) for text in TEXTS[:3]), *map(reference.of_image, pictures)]
    assert_same(vectors(model, inputs), [*expected, *(reference.of_audio(*clip) for clip in clips)])


def test_minis_query_keeps_its_leading_space(made):
    reference, model = made("mini")
    found = [vectors(model, " one order ", input_type=kind)[0] for kind in ("query", "document")]
    assert_same(np.array(found), [reference.of_text(f"{QUERY} one order"), reference.of_text("one order")])


def test_audio_features_equal_the_extractors(made):
    reference, model = made("mini")
    low, high = (sound(3.3, rate)[0].astype(np.float32) for rate in (16_000, 48_000))
    assert_close(
        audio.whisper_features(low, model._spectra.whisper),
        reference.whisper(low, sampling_rate=16_000).input_features[0],
    )
    assert_close(
        audio.clap_features(high, model._spectra.clap), reference.clap(high, sampling_rate=48_000).input_features[0]
    )


@pytest.mark.parametrize("rate", [8000, 44_100, 96_000])
def test_resampling(rate):
    channels = sound(0.2, rate, 2)
    assert_close(audio.resample(channels, rate, 16_000), resampled(channels, rate, 16_000), 1e-6)


def riff(coding, bits, data, *, extensible=False, size=None):
    header = struct.pack("<HHIIHH", 0xFFFE if extensible else coding, 2, 16_000, 0, bits // 4, bits)
    header += (struct.pack("<HHIH", 22, bits, 3, coding) + bytes.fromhex("000000001000800000aa00389b71")) * extensible
    chunks = b"LIST\3\0\0\0abc\0" + b"fmt " + struct.pack("<I", len(header)) + header
    return (
        b"RIFF\0\0\0\0WAVE"
        + chunks
        + b"data"
        + struct.pack("<I", size or len(data))
        + data
        + b"id3 \0\0\0\0" * (not size)
    )


@pytest.mark.parametrize("options", [{}, {"extensible": True}, {"size": 0xFFFFFFFF}])
@pytest.mark.parametrize(("coding", "bits"), [(1, 8), (1, 16), (1, 24), (1, 32), (3, 32)])
def test_ordinary_wav_files(coding, bits, options):
    levels = [-1, 0.5, 0, -0.25]
    integers = (
        int((level + (bits == 8)) * 2 ** (bits - 1)).to_bytes(bits // 8, "little", signed=bits > 8) for level in levels
    )
    samples, rate = wav.read(
        riff(coding, bits, b"".join(integers) if coding == 1 else np.float32(levels).tobytes(), **options)
    )
    assert (samples.tolist(), rate) == ([[-1, 0], [0.5, -0.25]], 16_000)


@given(st.integers(0, 70), st.binary(max_size=4), st.integers(0, 80))
def test_a_damaged_wav_is_read_or_refused(place, junk, length):
    data = riff(1, 16, bytes(16))
    try:
        assert wav.read((data[:place] + junk + data[place + len(junk) :])[:length])[0].size
    except MediaError as error:
        assert ";" in str(error)


def test_over_http_graphs_load_on_first_use_and_a_bad_item_fails_alone(made):
    _, model = made("nano")
    bad = {
        "convert it to WAV": audio_part(b"ID3 an mp3"),
        "cannot be decoded": audio_part(riff(0x7777, 8, bytes(8))),
        "resample it to 16000 or 44100 or 48000": audio_part(wav_of(sound(0.1, 8000), 8000)),
        "cut it to 30": audio_part(wav_of(sound(31, 16_000), 16_000)),
        "not a base64 data URL": {"type": "image_url", "image_url": {"url": "file:///etc/hostname"}},
        "limit is 512": words(600),
    }
    with serve(model.folder) as server:
        call = checked(server)
        *failed, good = call("/v1/embeddings", {"input": [*bad.values(), PICTURE]}).json()["data"]
        assert all(message in item["message"] for message, item in zip(bad, failed, strict=True))
        assert_close(good["embedding"], vectors(model, [PICTURE])[0])
        (card,) = call("/v1/models").json()["data"]
        assert (list(card["placement"]), card["embedding"]["modalities"]) == (["image"], ["text", "image", "audio"])
        tone = sound(0.2, 16_000, 2).T
        clips = [riff(3, 8 * size, tone.astype(f"<f{size}").tobytes()) for size in (4, 8)]
        float32, float64 = call("/v1/embeddings", {"input": list(map(audio_part, clips))}).json()["data"]
        assert_close(float64["embedding"], float32["embedding"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop("audio_proj.bias"), "no tensor audio_proj.bias"),
        (lambda tensors: tensors.update({"lm_head.weight": torch.ones(1)}), "such as lm_head.weight"),
        (lambda tensors: tensors["audio_residual.scale"].zero_(), "the scale above 0"),
    ],
)
def test_a_wrong_tensor_is_refused(made, tmp_path, capsys, change, message):
    folder = shutil.copytree(made("mini")[0].folder, tmp_path / "omni")
    change(tensors := {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()})
    save_file(tensors, folder / "model.safetensors")
    assert main([str(folder), "--output", str(tmp_path / "pack")]) == 1
    assert message in capsys.readouterr().err


def write_bundle(folder, reference, pack):
    """In upstream's layout: the text graph is traced, with its ports, and the others have the pack's own."""

    class Text(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = reference.text

        def forward(self, input_ids, attention_mask):
            states = self.model.embeddings(input_ids) * attention_mask[..., None]
            return torch.nn.functional.normalize(self.model.encoder(states)[0][:, 0])

    for name in ("onnx", "processors", "components/text"):
        (folder / name).mkdir(parents=True)
    ports, ids = ["input_ids", "attention_mask"], torch.ones(1, 5, dtype=torch.int64)
    axes = {port: {1: "sequence"} for port in ports}
    torch.onnx.export(
        Text().eval(),
        (ids, ids.clone()),
        folder / "onnx/text.onnx",
        input_names=ports,
        output_names=["embedding"],
        dynamic_axes=axes,
        dynamo=False,
    )
    for name in ("image", "clap", "audio"):
        onnx.save(
            onnx.load(pack / f"{name}.onnx"),
            folder / f"onnx/{name}.onnx",
            save_as_external_data=True,
            location=f"{name}.onnx.data",
        )
    shutil.copy(pack / "spectra.json", folder / "processors/audio.json")
    shutil.copy(pack / "tokenizer.json", folder / "components/text")
    (folder / "reference_parity.json").write_text('{"passed": true}')
    resampling = {"method": "sinc_interp_hann", "lowpass_filter_width": 6, "rolloff": 0.99}
    manifest = {
        "format_version": 1,
        "adapter": "vela_omni",
        "variant": "nano",
        "max_text_length": 512,
        "tokenizer": "components/text/tokenizer.json",
        "source": {"repo_id": "vllm-sr/Vela-1.0-Omni-Nano", "revision": "0" * 40},
        "embedding": {"dimension": 32, "dimensions": [32], "normalization": "l2", "text_pooling": "cls"},
        "graphs": {name: {"file": f"onnx/{name}.onnx", "inputs": []} for name in ("text", "image", "clap", "audio")},
        "processors": {
            "text": {"padding_side": "right", "strip_whitespace": False, "instruction_api": None},
            "image": {"size": 48, "mean": [0.5] * 3, "std": [0.5] * 3, "resample": "bicubic"},
            "audio": {
                "file": "processors/audio.json",
                "max_seconds": 30,
                "sample_rates": [16_000],
                "resample": resampling,
            },
        },
        "reference_parity": {"file": "reference_parity.json", "passed": True},
        "files": {
            str(p.relative_to(folder)): hashlib.sha256(p.read_bytes()).hexdigest()
            for p in folder.rglob("*")
            if p.is_file()
        },
    }
    (folder / "vela_omni_manifest.json").write_text(json.dumps(manifest))
    return folder


@pytest.mark.filterwarnings("ignore")
def test_upstreams_bundle_is_served_as_it_is(made, tmp_path):
    reference, model = made("nano")
    bundle, inputs = write_bundle(tmp_path / "bundle", reference, model.folder), ["hi", "yo", TEXTS[1], PICTURE, CLIP]
    with serve(bundle) as server:
        reply = server.http.post("/v1/embeddings", json={"model": "Vela-1.0-Omni-Nano", "input": inputs}).json()
        assert server.http.get("/v1/models").json()["data"][0]["golden"]["status"] == "unverified"
    assert_same(np.array([item["embedding"] for item in reply["data"]]), vectors(model, inputs))
    assert main([str(reference.folder), "--output", str(bundle)]) == 1  # It is not ours to replace.
    (bundle / "onnx/image.onnx.data").write_bytes(b"")
    with pytest.raises(sr_packs.PackError, match=r"image\.onnx\.data is damaged"):
        sr_packs.load(bundle).embed([PICTURE])
    edit_json(bundle / "vela_omni_manifest.json", lambda fields: fields["reference_parity"].update(passed=False))
    with pytest.raises(sr_packs.PackError, match="did not pass"):
        sr_packs.load(bundle)
