"""Where spans start and end: whole words on word-piece taggers, and upstream's offsets on Vela's models."""

import unicodedata
from itertools import groupby

import numpy as np
import pytest
import torch
import transformers

import sr_packs
from sr_export.pipeline import ExportOptions, export
from sr_packs.encoders import spans
from tests.samples import NER, assert_close, edit_json, words
from tests.standins import encoders

NAME = "Oluwaseun Adeyemi"
SENTENCE = f"My name is {NAME} and I live in Ouagadougou."


def found(model, text, **options):
    (result,) = model.classify(text, **options)["results"]
    return result["spans"]


def texts_of(listed):
    return [span["text"] for span in listed]


def assert_as_transformers(listed, entities):
    assert entities
    assert [(span["label"], span["start"], span["end"]) for span in listed] == [
        (entity["entity_group"], entity["start"], entity["end"]) for entity in entities
    ]
    assert_close([span["probability"] for span in listed], [entity["score"] for entity in entities])


def pipeline_of(source):
    return transformers.pipeline("token-classification", source, device="cpu")


def random_tagger(repo, folder, tags):
    """A small BERT behind a published tokenizer. Its checkpoint is left in `folder / "source"`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    sizes = encoders.SIZES | {"num_hidden_layers": 1}  # With more layers, every token drifts to the same tag.
    config = transformers.BertConfig(vocab_size=len(tokenizer), **sizes, **encoders.labelled(tags))
    encoders.save(folder / "source", transformers.BertForTokenClassification, config)
    tokenizer.save_pretrained(folder / "source")
    return sr_packs.load(export(str(folder / "source"), ExportOptions(folder / "pack")))


@pytest.fixture(scope="module")
def ner_reference():
    return pipeline_of(NER)


@pytest.fixture(scope="module")
def multilingual(tmp_path_factory):
    """A pack and its reference. Random tags change from piece to piece, so any wrong joining shows."""
    folder = tmp_path_factory.mktemp("multilingual")
    model = random_tagger("google-bert/bert-base-multilingual-cased", folder, encoders.TAGS)
    return model, pipeline_of(str(folder / "source"))


@pytest.mark.parametrize(
    ("text", "among"),
    [
        (SENTENCE, NAME),
        ("Please email Venkataraghavan Subramaniam and Xochitl Quispe at Kleinwort.", "Xochitl Quispe"),
        ("Jean-Luc Mélenchon was in Saint-Étienne.", "Saint-Étienne"),
        ("We met Siobhán O'Connor at D\u2019Angelo\u2019s.", "Siobhán O'Connor"),
        ("👩‍🚀 Krzysztof Szczepański wrote to Nguyễn Thị Hương.", "Nguyễn Thị Hương"),
        ("Thanks 🙂 🎉, Tendai Chikwanha!", "Tendai Chikwanha"),
        ("Jose\u0301 Marti\u0301nez went to Bogota\u0301.", "Bogota\u0301"),
    ],
)
def test_names_are_whole_words_as_in_transformers(model_of, ner_reference, text, among):
    listed = found(model_of(NER), text)
    assert_as_transformers(listed, ner_reference(text, aggregation_strategy="first"))
    assert among in texts_of(listed)


@pytest.mark.parametrize("emoji", ["🎉", "👋🏽", "❤\ufe0f", "👩\u200d🚀", "🇩🇪"])
def test_an_emoji_that_touches_a_name_does_not_hide_it(model_of, ner_reference, emoji):
    text = "Thanks {0}Angela Merkel{0} in Berlin{0}!"
    listed = found(model_of(NER), text.format(emoji))
    assert_as_transformers(listed, ner_reference(text.format(" " * len(emoji)), aggregation_strategy="first"))
    assert texts_of(listed) == ["Angela Merkel", "Berlin"]


def test_tokens_are_still_pieces(model_of, ner_reference):
    (result,) = model_of(NER).classify(SENTENCE, return_tokens=True)["results"]
    pieces = ner_reference(SENTENCE, aggregation_strategy="none", ignore_labels=[])
    assert [(token["start"], token["end"]) for token in result["tokens"]] == [(p["start"], p["end"]) for p in pieces]
    assert_close([max(token["probabilities"]) for token in result["tokens"]], [p["score"] for p in pieces])


@pytest.mark.parametrize("overlap", [0, 3])
@pytest.mark.parametrize("width", [4, 5, 6, 7])  # The first name is tokens 3 to 7.
def test_a_word_that_a_window_cuts_is_whole(model_of, width, overlap):
    listed = found(model_of(NER), SENTENCE, overflow="window", window={"tokens": width + 2, "overlap": overlap})
    assert listed[0]["text"].startswith("Oluwaseun")
    assert {word for text in texts_of(listed) for word in text.split()} <= set(SENTENCE.rstrip(".").split())


@pytest.mark.parametrize(
    ("kept", "whole"),
    [("Olu", "Oluwaseun"), ("Oluwas", "Oluwaseun"), ("Oluwaseun", "Oluwaseun"), ("Oluwaseun Adeye", NAME)],
)
def test_a_word_that_truncation_cuts_is_whole(model_of, ner_reference, kept, whole):
    read = f"My name is {kept}"
    budget = len(ner_reference.tokenizer(read).input_ids)
    (span,) = found(model_of(NER), SENTENCE, overflow="truncate", max_tokens=budget)
    (entity,) = ner_reference(read, aggregation_strategy="first")
    assert span["text"] == whole
    assert_close(span["probability"], entity["score"])


def test_a_text_with_no_token_has_no_span(model_of):
    assert found(model_of(NER), " \u200b") == []


@pytest.mark.parametrize(
    "text", ["Фёдор Достоевский жил в Петербурге", "सचिन तेंदुलकर मुंबई में रहते हैं", "김민수는 서울에 산다"]
)
def test_other_scripts_with_spaces_have_whole_words(multilingual, text):
    model, reference = multilingual
    assert_as_transformers(found(model, text), reference(text, aggregation_strategy="first"))


@pytest.mark.parametrize(
    "text",
    [
        "王小明住在北京市的朝阳区",
        "わたしはたなかですとうきょうにすんでいます",
        "マイケルジャクソンはアメリカのミュージシャン",
        "นายกมลมาจากเลย",
    ],
)
def test_pieces_of_scripts_without_spaces_keep_their_own_tags(multilingual, text):
    model, reference = multilingual
    listed = found(model, text)
    assert_as_transformers(listed, reference(text, aggregation_strategy="simple"))
    assert text not in texts_of(listed)


def test_a_thai_vowel_sign_stays_with_its_letter(multilingual):
    model, _ = multilingual
    text = "สมชายอยู่ที่กรุงเทพกับเพื่อนที่ดีที่สุด"
    listed = found(model, text)
    edges = [span[edge] for span in listed for edge in ("start", "end")]
    assert len(listed) > 1
    assert "Mn" not in {unicodedata.category(text[edge]) for edge in edges if edge < len(text)}


@pytest.fixture(scope="module")
def every_word(tmp_path_factory):
    """An uncased tagger that starts an entity at every token, so that its spans are the words themselves."""
    return random_tagger("google-bert/bert-base-uncased", tmp_path_factory.mktemp("uncased"), ["B-A", "B-B"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Bogota\u0301 Marti\u0301nez.", ["Bogota\u0301", "Marti\u0301nez", "."]),
        ("★Oluwaseun ♥\ufe0fAdeyemi™", ["★", "Oluwaseun", "♥\ufe0f", "Adeyemi", "™"]),
        ("とOluwaseunさん", ["と", "Oluwaseun", "さ", "ん"]),
        ("Oluwa\u00adseun R2D2 ##ing", ["Oluwa\u00adseun", "R2D2", "#", "#", "ing"]),
        ("서울 한국", ["서울", "한국"]),
    ],
    ids=["stripped accents", "symbols", "a name among kana", "hyphens and digits", "split syllables"],
)
def test_where_words_end(every_word, text, expected):
    assert texts_of(found(every_word, text)) == expected


def test_a_tagger_of_velas_kind_keeps_the_edges_of_tokens(source_of, model_of):
    # Transformers neither trims spaces nor minds tokens that share a character, so this text has none of either.
    text = "I,Oluwaseun,Adeyemi,was,charged,twice"
    listed = found(model_of("pii"), text)
    assert_as_transformers(listed, pipeline_of(source_of("pii"))(text, aggregation_strategy="simple"))
    assert any(text[span["start"] - 1 : span["start"] + 1].isalpha() for span in listed[1:])


def doubts_of(source, prompt, answer):
    """The offsets of the answer's tokens, and how much Transformers doubts each."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForTokenClassification.from_pretrained(source)
    encoding = tokenizer(prompt, answer, return_offsets_mapping=True)
    with torch.no_grad():
        doubts = model(torch.tensor([encoding.input_ids])).logits[0].softmax(1)[:, 1].tolist()
    inside = [index for index, part in enumerate(encoding.sequence_ids()) if part == 1]
    return [encoding.offset_mapping[index] for index in inside], [doubts[index] for index in inside]


@pytest.mark.parametrize(
    "given",
    [
        {"context": "It is late.", "question": "Why?"},
        {"context": "", "question": ""},
        {"context": "a"},
        {"question": "a"},
        {},
    ],
)
def test_halu_keeps_whitespace_and_needs_only_an_answer(source_of, model_of, given):
    answer = words(20)
    prompt = encoders.HALU_PROMPT.format(**{"context": "", "question": ""} | given)
    offsets, doubts = doubts_of(source_of("halu"), prompt, answer)
    threshold = float(np.median(doubts))
    tokens = groupby(zip(offsets, doubts, strict=True), lambda token: token[1] > threshold)
    runs = [list(run) for doubted, run in tokens if doubted]

    listed = found(model_of("halu"), given | {"answer": answer}, threshold=threshold)
    assert texts_of(listed) == ["".join(answer[start:end] for (start, end), _ in run) for run in runs]
    assert [answer[span["start"] : span["end"]] for span in listed] == texts_of(listed)
    assert_close([span["probability"] for span in listed], [max(doubt for _, doubt in run) for run in runs])
    assert listed[-1]["text"].startswith(" ")


def test_halu_answers_when_its_prompt_comes_to_nothing(tmp_path):
    source = encoders.vela_halu(tmp_path / "source")
    edit_json(source / "operating_point.json", lambda point: point.update(input_pair=["{question}{context}", "answer"]))
    model = sr_packs.load(export(str(source), ExportOptions(tmp_path / "pack")))
    (span,) = found(model, {"answer": "I was late"}, threshold=0)
    assert span["text"] == "I was late"
    assert_close(span["probability"], max(doubts_of(source, "", "I was late")[1]))


def test_a_token_that_covers_no_text_neither_extends_nor_ends_a_doubted_span():
    offsets = [(0, 2), (2, 2), (2, 7), (7, 8), (8, 8)]
    scores = np.array([0.6, 0.1, 0.8, 0.2, 0.9])
    assert spans.doubted_spans(scores, scores > 0.5, "hallucinated", "in Rome.", offsets) == [
        {"label": "hallucinated", "start": 0, "end": 7, "text": "in Rome", "probability": 0.8}
    ]
