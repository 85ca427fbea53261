"""Each encoder against Transformers or sentence-transformers: real weights where they can be had."""

import json
import os
import shutil
from functools import cache, lru_cache

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from sentence_transformers import CrossEncoder, SentenceTransformer

import sr_packs
from sr_export.pipeline import ExportOptions, export
from tests.samples import MARCO, MINILM, NER, SENTIMENT, TEXTS, assert_close, shared_json, words
from tests.standins import encoders

EMBEDDERS = [MINILM, "intfloat/e5-small-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]


def vectors(model, *arguments, **options):
    return np.array([item["embedding"] for item in model.embed(*arguments, **options)["data"]])


def sentence_transformer(source):
    """In float32, though Qwen3-Embedding's config says bfloat16."""
    return SentenceTransformer(source, device="cpu", model_kwargs={"dtype": torch.float32})


@pytest.fixture(scope="module", params=["rope_scaling", "rope_parameters"])
def spelled(request, source_of, model_of, tmp_path_factory):
    """A Vela stand-in's model, from YaRN as it is published or as Transformers 5 saves it again."""

    def model(name):
        folder = tmp_path_factory.mktemp("spelled") / name
        shutil.copytree(source_of(name), folder)
        is_published = request.param == "rope_scaling"
        if not is_published:
            transformers.AutoConfig.from_pretrained(folder).save_pretrained(folder)
        config = json.loads((folder / "config.json").read_bytes())
        assert [key for key, value in config.items() if "yarn" in str(value)] == [request.param]
        if is_published:
            return model_of(name)
        return sr_packs.load(export(str(folder), ExportOptions(folder.with_name("pack"))))

    return cache(model)


@lru_cache(1)
def load_reference(source, auto):
    model = getattr(transformers, auto).from_pretrained(source).requires_grad_(False)
    return model, transformers.AutoTokenizer.from_pretrained(source)


def run_reference(source, auto, *texts, **options):
    model, tokenizer = load_reference(source, auto)
    inputs = tokenizer(*texts, return_tensors="pt", return_offsets_mapping=True, **options)
    offsets = inputs.pop("offset_mapping")[0].tolist()
    return model, model(**inputs, output_hidden_states=True), offsets


@pytest.mark.parametrize("name", [*EMBEDDERS, "answerdotai/ModernBERT-base", "embedding", "qwen3", "dense"])
def test_vectors_match_sentence_transformers_alone_and_together(name, source_of, pack_of):
    model = sr_packs.load(pack_of(name))
    reference = sentence_transformer(source_of(name))
    texts = [*TEXTS, words(200), words(300)]
    expected = reference.encode(texts, batch_size=1)
    assert_close(vectors(model, texts, overflow="truncate"), expected)
    assert_close([vectors(model, text)[0] for text in texts[:1] + texts[2:4]], expected[[0, 2, 3]])


def test_the_limit_is_the_references_and_not_the_tokenizer_files(model_of):
    reply = model_of(MINILM).embed([words(n - 2) for n in (3, 200, 300)], overflow="truncate")
    assert [list(item["input"].values()) for item in reply["data"]] == [
        [3, 3, False],
        [200, 200, False],
        [300, 256, True],
    ]
    with pytest.raises(sr_packs.RequestError, match="input 1: it has 300 tokens, and the limit is 256"):
        model_of(MINILM).embed(["hi", words(298)])


def test_prompts_and_long_causal_rows(source_of, model_of):
    reference = sentence_transformer(source_of("qwen3"))
    texts = ["hi", words(2000)]
    assert_close(vectors(model_of("qwen3"), texts, input_type="query"), reference.encode_query(texts, batch_size=1))
    assert_close(vectors(model_of("qwen3"), "hi", input_type="document"), reference.encode_document(["hi"]))


def test_a_model_saved_by_todays_sentence_transformers(source_of, tmp_path):
    reference = SentenceTransformer(source_of("dense"), device="cpu", prompts={"q": "Find: "}, default_prompt_name="q")
    reference.max_seq_length = 20
    reference.save(str(tmp_path / "saved"), create_model_card=False)
    model = sr_packs.load(export(str(tmp_path / "saved"), ExportOptions(tmp_path / "pack")))
    assert_close(vectors(model, TEXTS[:2], overflow="truncate"), reference.encode(TEXTS[:2]))


@pytest.mark.parametrize("name", ["embedding", "raw-exits"])
def test_embedding_exits(name, source_of, model_of):
    reference, result, _ = run_reference(source_of(name), "AutoModel", TEXTS[1])
    for layer in encoders.EXITS:
        hidden = result.last_hidden_state if layer == encoders.LAYERS else result.hidden_states[layer]
        if name == "embedding" and layer < encoders.LAYERS:
            hidden = reference.final_norm(hidden)
        for width in encoders.DIMENSIONS:
            expected = torch.nn.functional.normalize(hidden.mean(1)[:, :width])
            assert_close(vectors(model_of(name), TEXTS, layer=layer, dimensions=width)[1:2], expected)


def test_velas_published_embedder_has_built_in_exits_with_no_norm(source_of, spelled):
    texts = ["hi", words(64), words(129), TEXTS[1]]
    results = [run_reference(source_of("published-embedding"), "AutoModel", text)[1] for text in texts]
    for layer in (3, 6, 11, 22):
        states = [result.last_hidden_state if layer == 22 else result.hidden_states[layer] for result in results]
        means = torch.cat([hidden.mean(1) for hidden in states])
        for width in (128, 64):
            found = vectors(spelled("published-embedding"), texts, layer=layer, dimensions=width)
            assert_close(found, torch.nn.functional.normalize(means[:, :width]))


@pytest.mark.parametrize("name", ["domain", "safety", "hazard"])
def test_velas_sequence_heads_in_both_spellings(name, source_of, spelled):
    # Hazard scans a longer text in windows.
    texts = ["hi", words(30)] if name == "hazard" else ["hi", words(64), words(129), *TEXTS[1:]]
    for text, found in zip(texts, spelled(name).classify(texts)["results"], strict=True):
        logits = run_reference(source_of(name), "AutoModelForSequenceClassification", text)[1].logits[0]
        if name == "hazard":
            assert_close(found["scores"], logits.sigmoid())
        else:
            assert_close(found["probabilities"], logits.softmax(0))


def test_velas_token_head_in_both_spellings(source_of, spelled):
    texts = [words(300), "<table>\n\n\t\tone order</table> [toxicity=0]"]
    for text, found in zip(texts, spelled("pii").classify(texts, return_tokens=True)["results"], strict=True):
        logits = run_reference(source_of("pii"), "AutoModelForTokenClassification", text)[1].logits[0, 1:-1]
        assert_close([token["probabilities"] for token in found["tokens"]], logits.softmax(1))


def test_reranker_exits(source_of, spelled):
    reference, result, _ = run_reference(source_of("reranker"), "AutoModel", "Who?", TEXTS[1])
    heads = load_file(f"{source_of('reranker')}/classification_heads.safetensors")
    for layer in encoders.EXITS:
        hidden = (
            result.last_hidden_state if layer == encoders.LAYERS else reference.final_norm(result.hidden_states[layer])
        )
        for width in encoders.DIMENSIONS:
            w0, b0, w3, b3 = (heads[f"{layer}.{width}.{n}.{part}"] for n in "03" for part in ("weight", "bias"))
            expected = w3 @ torch.nn.functional.gelu(w0 @ hidden[0, 0, :width] + b0) + b3
            results = spelled("reranker").rerank("Who?", TEXTS, layer=layer, dimensions=width)["results"]
            assert_close([r["logit"] for r in results if r["index"] == 1], expected)


@pytest.mark.parametrize(("query", "limit"), [("Where did Ada meet him?", 512), ("Who? " * 40, 41), (words(400), 512)])
def test_rerank_matches_the_cross_encoder_and_cuts_as_it_does(model_of, query, limit):
    documents, reference = [*TEXTS, words(700)], CrossEncoder(MARCO, device="cpu", max_length=limit)
    expected = reference.predict([(query, document) for document in documents], activation_fn=torch.nn.Identity())
    results = model_of(MARCO).rerank(query, documents, overflow="truncate", max_tokens=limit)["results"]
    assert [result["index"] for result in results] == np.argsort(-expected).tolist()
    assert_close([result["logit"] for result in results], -np.sort(-expected), 1e-3)


@pytest.mark.parametrize("name", [SENTIMENT, "domain", "safety", "xlm-roberta"])
def test_probabilities_match_transformers(name, source_of, model_of):
    inputs = [*([text] for text in TEXTS), TEXTS[:2]]
    results = model_of(name).classify([dict(zip(("text", "text_pair"), texts, strict=False)) for texts in inputs])[
        "results"
    ]
    for texts, found in zip(inputs, results, strict=True):
        reference, result, _ = run_reference(source_of(name), "AutoModelForSequenceClassification", *texts)
        assert_close(found["probabilities"], result.logits[0].softmax(0), 1e-3)
        assert found["label"] == reference.config.id2label[int(result.logits.argmax())]


def test_scores_are_the_largest_of_each_window(source_of, model_of):
    (found,) = model_of("hazard").classify(words(68))["results"]
    assert [(window["start"], window["end"]) for window in found["windows"]] == [(0, 30), (15, 45), (30, 60), (45, 68)]
    ids = transformers.AutoTokenizer.from_pretrained(source_of("hazard"))(words(68)).input_ids
    reference = transformers.AutoModelForSequenceClassification.from_pretrained(source_of("hazard")).requires_grad_(
        False
    )
    rows = [[ids[0], *ids[1:-1][window["start"] : window["end"]], ids[-1]] for window in found["windows"]]
    expected = torch.cat([reference(torch.tensor([row])).logits for row in rows]).sigmoid()
    assert_close([window["scores"] for window in found["windows"]], expected, 1e-3)
    assert_close(found["scores"], expected.amax(0), 1e-3)
    passing = zip(encoders.HAZARDS, expected.amax(0) >= torch.tensor([0.01, 0.5, 0.99]), strict=True)
    assert found["selected"] == [label for label, passes in passing if passes] != encoders.HAZARDS


def test_spans_equal_the_transformers_pipelines(model_of):
    texts = ["Wolfgang lives in Berlin.", TEXTS[1], "🙂 Zoë of the Deutsche Bahn flew to São Paulo", "hi"]
    pipeline = transformers.pipeline("token-classification", NER, aggregation_strategy="first", device="cpu")
    for text, result in zip(texts, model_of(NER).classify(texts)["results"], strict=True):
        expected = pipeline(text)
        assert [(s["label"], s["start"], s["end"]) for s in result["spans"]] == [
            (e["entity_group"], e["start"], e["end"]) for e in expected
        ]
        assert_close([span["probability"] for span in result["spans"]], [e["score"] for e in expected], 1e-3)


@pytest.mark.parametrize("name", ["pii", "roberta"])
def test_token_probabilities_match_transformers(name, source_of, model_of):
    for text, found in zip(TEXTS, model_of(name).classify(TEXTS, return_tokens=True)["results"], strict=True):
        _, result, offsets = run_reference(source_of(name), "AutoModelForTokenClassification", text)
        assert [[token["start"], token["end"]] for token in found["tokens"]] == offsets[1:-1]
        assert_close([token["probabilities"] for token in found["tokens"]], result.logits[0, 1:-1].softmax(1), 1e-3)


@pytest.mark.parametrize("context", ["The {question} is late.", words(500)], ids=["whole", "cut"])
def test_a_grounded_head_reads_the_whole_answer(context, source_of, spelled):
    answer, question = "I was charged twice for one late order", "Which {context}?"
    prompt = encoders.HALU_PROMPT.format(question=question, context=context)
    _, result, offsets = run_reference(
        source_of("halu"), "AutoModelForTokenClassification", prompt, answer, truncation="only_first", max_length=200
    )
    asked = {"context": context, "question": question, "answer": answer}
    doubt = result.logits[0, -9:-1].softmax(1)[:, 1].numpy()
    threshold = float(np.median(doubt))
    (found,) = spelled("halu").classify(asked, overflow="truncate", threshold=threshold, return_tokens=True)["results"]
    assert_close([token["probabilities"][1] for token in found["tokens"]], doubt)
    doubted = [
        answer[start:end].strip() for (start, end), p in zip(offsets[-9:-1], doubt, strict=True) if p > threshold
    ]
    assert " ".join(span["text"] for span in found["spans"]).split() == doubted
    assert_close(max(span["probability"] for span in found["spans"]), doubt.max())
    assert found["input"]["truncated"] == (len(context) > 100)


@pytest.mark.parametrize("name", ["nli", "nli3"])
def test_nli_answers_statements(name, source_of, model_of):
    def logits(hypothesis):
        return run_reference(source_of(name), "AutoModelForSequenceClassification", '{"a":"é","b":1}', hypothesis)[
            1
        ].logits[0]

    questions = {
        "team": {"type": "choice", "instructions": "For {label}.", "criteria": {"billing": "one order", "sales": None}},
        "late": {"type": "noul", "instructions": "Unused.", "criteria": {"true": "The parcel is late."}},
    }
    answers = model_of(name).system_one(state={"b": 1, "a": "é"}, questions=questions)["answers"]
    expected = torch.stack([logits("For one order.")[1], logits("For sales.")[1]]).softmax(0)
    assert_close(list(answers["team"]["probabilities"].values()), expected, 1e-3)
    assert_close(answers["late"]["noul"], logits("The parcel is late.").softmax(0)[1], 1e-3)


@pytest.mark.parametrize("name", ["domain", "pii", "raw-exits", "reranker", "qwen3", "dense"])
def test_against_reference_checks_many_shapes(name, source_of, tmp_path, caplog):
    with caplog.at_level("INFO"):
        export(source_of(name), ExportOptions(tmp_path / "pack", against_reference=True))
    assert "agrees with Transformers" in caplog.text


@pytest.mark.skipif("SR_TEST_VELA" not in os.environ, reason="needs the real weights; see docs/contributing.md")
@pytest.mark.parametrize("index", range(1, 6))
def test_velas_recorded_answers(index, model_of):
    golden = shared_json("vela/golden.json")["models"][index]
    reply = model_of(golden["model"]).answer(golden["request"])
    results = sorted(reply.get("data") or reply["results"], key=lambda result: result["index"])
    for found, wanted in zip(results, golden["answers"], strict=True):
        for key, value in wanted.items():
            if key == "spans":
                assert [{k: span[k] for k in ("label", "start", "end", "probability")} for span in found[key]] == [
                    pytest.approx(span, abs=1e-3) for span in value
                ]
            else:
                numbers = (
                    np.take(found["embedding"], golden["component_indices"]) if key == "components" else found[key]
                )
                assert_close(numbers, value, golden["tolerance"])
