"""Each way of saving a tokenizer gives what AutoTokenizer gives, or is rejected by name."""

import json
import random
import re
import shutil
from functools import cache

import pytest
import tokenizers
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from sr_export.checkpoint import Checkpoint
from sr_export.errors import ExportError
from sr_export.tokenizer import chat_template, read_named_tokens, read_tokenizer
from sr_packs.chat.tokens import ChatTokenizer
from sr_packs.manifest import Source
from sr_packs.tokenizer import Tokenizer

TEXTS = [
    "Name a river in France.",
    " It's 12,345.67 isn't it ?  We'LL see\t\n\n  ",
    "Café naïve Ångström İstanbul straße e\u0301 ﬁn ① Ｆｕｌｌ",  # noqa: RUF001
    "東京は日本の首都です。北京欢迎你 한국어 문장",
    "Привет, мир! Γειά σου مرحبا بالعالم שלום",  # noqa: RUF001
    "नमस्ते दुनिया สวัสดีชาวโลก தமிழ் Tiếng Việt",
    "👩\u200d👩\u200d👧 🇫🇷 🙂🙂 \x00\x7f\xad\u200b\xa0\u3000\r\n",
    "covid19 COVID19 xcovid19x a  <left>  b  <right>  c word swordfish Zürich \u2581mark Ġspelt two words",
    "x" * 120,
    "",
]
MIXED = ["".join(random.Random(seed).choices(" ".join(TEXTS[:8]), k=30)) for seed in range(20)]
DEFAULT_CLASSES = {
    "bert": "BertTokenizer",
    "camembert": "XLMRobertaTokenizer",
    "llama": "LlamaTokenizer",
    "modernbert": "PreTrainedTokenizerFast",
    "mpnet": "MPNetTokenizer",
    "qwen2": "Qwen2Tokenizer",
    "qwen3": "Qwen2Tokenizer",
    "roberta": "RobertaTokenizer",
    "t5": "T5Tokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}
CHAT_TYPES = ("llama", "qwen2", "qwen3")
CONFIG = "tokenizer_config.json"
MAP = "special_tokens_map.json"


@cache
def train_tokenizer(algorithm):
    """A small tokenizer.json, whose steps differ from those of every class, so that a rebuilt step shows."""
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    options = {"vocab_size": 600, "show_progress": False}
    if algorithm == "words":
        tokenizer = tokenizers.Tokenizer(models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=8))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *specials]
        trainer = trainers.WordPieceTrainer(special_tokens=specials, **options)
    elif algorithm == "bytes":
        tokenizer = tokenizers.Tokenizer(models.BPE(ignore_merges=True))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(special_tokens=specials, initial_alphabet=alphabet, **options)
    elif algorithm == "pieces":
        tokenizer = tokenizers.Tokenizer(models.BPE(byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        tokenizer.decoder = decoders.Sequence(
            [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
        )
        trainer = trainers.BpeTrainer(special_tokens=specials + [f"<0x{n:02X}>" for n in range(256)], **options)
    else:
        tokenizer = tokenizers.Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = trainers.UnigramTrainer(special_tokens=specials, unk_token="<unk>", **options)
    tokenizer.train_from_iterator(TEXTS[:5], trainer)
    tokenizer.normalizer = normalizers.NFKD()
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.enable_truncation(5)
    tokenizer.enable_padding(length=40, pad_token="<pad>")
    tokenizer_json = json.loads(tokenizer.to_str())
    del tokenizer_json["added_tokens"][len(specials) :]
    return json.dumps(tokenizer_json)


def write_checkpoint(directory, model_type, algorithm, files, *, vocab_files=False):
    """`files` are merged into those of their names. With `vocab_files`, the vocabulary is saved the older way."""
    tokenizer_json = json.loads(train_tokenizer(algorithm))
    contents = {"config.json": {"model_type": model_type}}
    if vocab_files:
        tokenizers.Tokenizer.from_str(train_tokenizer(algorithm)).model.save(str(directory))
    else:
        contents["tokenizer.json"] = tokenizer_json
    for name in contents | files:
        (directory / name).write_text(json.dumps(contents.get(name, {}) | files.get(name, {})))
    return directory


def load_tokenizer(directory):
    model_type = json.loads((directory / "config.json").read_text())["model_type"]
    return read_tokenizer(Checkpoint(str(directory)), DEFAULT_CLASSES[model_type], generates=model_type in CHAT_TYPES)


def assert_same_as_reference(directory):
    reference = transformers.AutoTokenizer.from_pretrained(directory)
    file = directory / "packed.json"
    load_tokenizer(directory).save(str(file))
    packed = tokenizers.Tokenizer.from_file(str(file))
    served = Tokenizer(file)

    def get_added_tokens(tokenizer):
        return {key: (token.content, token.special) for key, token in tokenizer.get_added_tokens_decoder().items()}

    assert get_added_tokens(packed) == get_added_tokens(reference.backend_tokenizer)
    for text in TEXTS + MIXED:
        expected = reference(text, add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True)
        encoding = served.read(text, 10_000, offsets=True)
        assert encoding.ids == expected.input_ids, text
        assert encoding.offsets == expected.offset_mapping, text
        assert packed.decode(encoding.ids, skip_special_tokens=False) == reference.backend_tokenizer.decode(
            encoding.ids, skip_special_tokens=False
        )
    for template, texts in zip(served.frames, (TEXTS[:1], TEXTS[:2]), strict=True):
        expected = reference(*texts)
        ids, types = template.around([served.text(text) for text in texts])
        assert ids == expected.input_ids
        assert types == expected.get("token_type_ids", [0] * len(ids))
    if json.loads((directory / "config.json").read_text())["model_type"] in CHAT_TYPES:
        assert_chats_as_reference(directory, ChatTokenizer(file), reference)


def assert_chats_as_reference(directory, served, reference):
    named = read_named_tokens(Checkpoint(str(directory)), "Qwen2Tokenizer")
    assert named == reference.special_tokens_map
    controls = "  ".join(token.content for token in reference.added_tokens_decoder.values())
    for text in [*TEXTS[:-1], *MIXED, f"a {controls} b"]:
        ids = served.prompt(text, 10_000)
        assert ids == reference.encode(text, add_special_tokens=False), text
        # A response continues a prompt, so it keeps a leading space that the reference strips.
        ids = served.prompt("a", 10) + ids
        decoded = b"".join(map(served.bytes_of, ids)).decode(errors="replace")
        assert decoded.removeprefix(" ") == reference.decode(ids).removeprefix(" ")


def make_token(content, **flags):
    return {"content": content, "lstrip": False, "rstrip": False, "single_word": False, "normalized": False} | flags


LISTED = [
    make_token("covid19", normalized=True, special=False),
    make_token("<left>", lstrip=True, special=False),
    make_token("<right>", rstrip=True, special=False),
    make_token("word", single_word=True, special=False),
    make_token("Zürich", special=False),
    make_token("\u2581mark", special=False),
    make_token("Ġspelt", special=False),
    make_token("two words", normalized=True, special=False),
    make_token("<turn>", lstrip=True, rstrip=True, special=True),
    make_token("<end>", rstrip=True, special=False),
]
NUMBERED = {str(9_995 + index): token for index, token in enumerate(LISTED)}
OLD_LIST = {"<turn>": 702, "covid19": 700, "Zürich": 701, "<end>": 703}
SAVED_TOKENS = {
    "defaults": {},
    "added_tokens.json": {"added_tokens.json": OLD_LIST},
    "older files": {
        "added_tokens.json": OLD_LIST,
        CONFIG: {"additional_special_tokens": ["<turn>", "<new>"], "eos_token": "<lost>"},
        MAP: {"eos_token": make_token("<end>", lstrip=True), "sep_token": "<sep>", "extra_special_tokens": ["<more>"]},
    },
    "map alone": {"added_tokens.json": OLD_LIST, MAP: {"additional_special_tokens": ["<turn>", "<new>"]}},
    "decoder": {
        CONFIG: {"added_tokens_decoder": NUMBERED, "eos_token": "<end>", "extra_special_tokens": ["<turn>", "<new>"]},
        "added_tokens.json": {"France": 700},
        MAP: {"eos_token": "<lost>"},
    },
    "renamed": {
        CONFIG: {
            "cls_token": "<first>",
            "bos_token": make_token("<start>", rstrip=True, __type="AddedToken"),
            "pad_token": "<fill>",
            "image_token": "<image>",
            "extra_special_tokens": {"audio_token": "<audio>"},
            "additional_special_tokens": ["<lost>"],
            "add_bos_token": True,
            "add_eos_token": True,
        }
    },
}
SAVED_VOCABULARIES = [
    ("bert", "words", False),
    ("bert", "words", True),
    ("mpnet", "words", False),
    ("mpnet", "words", True),
    ("roberta", "bytes", False),
    ("roberta", "bytes", True),
    ("qwen3", "bytes", False),
    ("qwen2", "bytes", True),
    ("modernbert", "pieces", False),
    ("llama", "pieces", False),
    ("xlm-roberta", "unigram", False),
    ("camembert", "unigram", False),
    ("t5", "unigram", False),
]


@pytest.mark.parametrize("tokens", SAVED_TOKENS)
@pytest.mark.parametrize(("model_type", "algorithm", "vocab_files"), SAVED_VOCABULARIES)
def test_added_tokens_are_the_references(tmp_path, model_type, algorithm, vocab_files, tokens):
    assert_same_as_reference(
        write_checkpoint(tmp_path, model_type, algorithm, SAVED_TOKENS[tokens], vocab_files=vocab_files)
    )


@pytest.mark.parametrize(
    ("model_type", "algorithm", "config"),
    [
        ("bert", "words", {"do_lower_case": False, "tokenize_chinese_chars": False}),
        ("bert", "words", {"strip_accents": False, "split_special_tokens": True}),
        ("bert", "words", {"model_input_names": ["input_ids", "attention_mask"]}),
        ("bert", "words", {"tokenizer_class": "DistilBertTokenizerFast"}),
        ("bert", "words", {"tokenizer_class": "ElectraTokenizer"}),
        ("bert", "words", {"tokenizer_class": "MobileBertTokenizer"}),
        ("bert", "words", {"tokenizer_class": "PreTrainedTokenizerFast"}),
        (
            "bert",
            "words",
            {"tokenizer_class": "TokenizersBackend", "model_input_names": ["input_ids", "token_type_ids"]},
        ),
        ("bert", "unigram", {"tokenizer_class": "XLMRobertaTokenizerFast"}),
        ("roberta", "bytes", {"add_prefix_space": True}),
        ("roberta", "bytes", {"tokenizer_class": "BartTokenizer", "trim_offsets": False}),
        ("xlm-roberta", "unigram", {"add_prefix_space": False}),
        ("xlm-roberta", "unigram", {"add_prefix_space": None}),
        ("t5", "unigram", {"add_prefix_space": False, "extra_ids": 3}),
        ("modernbert", "bytes", {"tokenizer_class": "BertTokenizer"}),
        ("qwen2", "bytes", {"tokenizer_class": "LlamaTokenizerFast", "legacy": True}),
        ("qwen2", "bytes", {"tokenizer_class": "PreTrainedTokenizerFast", "unk_token": None}),
        ("qwen3", "bytes", {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": True}),
        ("qwen3", "bytes", {"tokenizer_class": "Qwen3_5Tokenizer", "add_prefix_space": True}),
        ("llama", "bytes", {"tokenizer_class": "GPT2Tokenizer", "truncation_side": "left"}),
        ("llama", "bytes", {"tokenizer_class": "BloomTokenizerFast"}),
        ("llama", "pieces", {"tokenizer_class": "LlamaTokenizer", "added_tokens_decoder": NUMBERED}),
        ("llama", "pieces", {"tokenizer_class": "LlamaTokenizer", "legacy": True, "add_eos_token": True}),
        ("llama", "pieces", {"tokenizer_class": "LlamaTokenizerFast", "add_prefix_space": False}),
    ],
)
def test_classes_and_their_settings_are_the_references(tmp_path, model_type, algorithm, config):
    assert_same_as_reference(write_checkpoint(tmp_path, model_type, algorithm, {CONFIG: config}))


@pytest.mark.parametrize(
    "files",
    [
        {"config.json": {"tokenizer_class": "GPT2Tokenizer"}},
        {"tokenizer.json": {"post_processor": None}, CONFIG: {"bos_token": "<s>", "add_bos_token": True}},
    ],
)
def test_settings_in_other_files_are_honoured(tmp_path, files):
    assert_same_as_reference(write_checkpoint(tmp_path, "llama", "bytes", files))


@pytest.mark.parametrize(
    ("repo", "names"),
    [
        ("dslim/bert-base-NER", ["vocab.txt", "added_tokens.json", MAP]),
        ("sentence-transformers/all-mpnet-base-v2", ["tokenizer.json", MAP]),
        ("FacebookAI/roberta-base", ["vocab.json", "merges.txt"]),
        ("FacebookAI/xlm-roberta-base", ["tokenizer.json"]),
        ("google/flan-t5-small", ["tokenizer.json", MAP]),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", ["tokenizer.json"]),
    ],
)
def test_published_tokenizers_are_the_references(tmp_path, repo, names):
    for name in ["config.json", CONFIG, *names]:
        shutil.copy(hf_hub_download(repo, name), tmp_path)
    assert_same_as_reference(tmp_path)


@pytest.mark.parametrize(("model_type", "algorithm", "vocab_files"), SAVED_VOCABULARIES)
def test_a_fine_tunes_saved_tokenizer_is_the_references(tmp_path, model_type, algorithm, vocab_files):
    tuned = transformers.AutoTokenizer.from_pretrained(
        write_checkpoint(tmp_path, model_type, algorithm, {}, vocab_files=vocab_files)
    )
    tuned.add_tokens(["covid19", tokenizers.AddedToken("<left>", lstrip=True)])
    tuned.add_special_tokens({"pad_token": "<fill>", "extra_special_tokens": ["<turn>"]})
    tuned.save_pretrained(tmp_path)
    assert_same_as_reference(tmp_path)


LEFT = {"direction": "Left", "max_length": 5, "strategy": "LongestFirst", "stride": 0}
FORCED_CLEAN_UP = {
    "clean_up_tokenization_spaces": True,
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": True,
}


@pytest.mark.parametrize(
    ("model_type", "algorithm", "files", "message"),
    [
        ("bert", "words", {CONFIG: {"tokenizer_class": "BertJapaneseTokenizer"}}, "'BertJapaneseTokenizer', which is"),
        ("bert", "words", {CONFIG: {"auto_map": {"AutoTokenizer": ["own.Words", None]}}}, "own.Words"),
        ("bert", "words", {CONFIG: {"truncation_side": "left"}}, 'truncation_side "left"'),
        ("bert", "words", {"tokenizer.json": {"truncation": LEFT}}, 'truncation_side "left"'),
        ("bert", "words", {CONFIG: {"fast_tokenizer_files": ["tokenizer.4.0.json"]}}, "fast_tokenizer_files"),
        ("bert", "words", {CONFIG: {"unk_token": "<what>"}}, "has no <what>"),
        ("bert", "words", {CONFIG: {"cls_token": None}}, "cls_token of"),
        ("bert", "words", {MAP: {"cls_token": {"text": "a"}}}, "check those in"),
        ("bert", "unigram", {}, "a Unigram one"),
        ("llama", "bytes", {CONFIG: {"tokenizer_class": "LlamaTokenizerFast"}}, "byte-level BPE one; set tokenizer_c"),
        ("qwen2", "pieces", {}, "a BPE one; check that"),
        ("llama", "bytes", {CONFIG: {"split_special_tokens": True}}, "split_special_tokens true"),
        ("llama", "bytes", {CONFIG: FORCED_CLEAN_UP}, "clean_up_tokenization_spaces true"),
        ("llama", "words", {}, "decoder []"),
    ],
)
def test_unsupported_tokenizer_setting_is_rejected(tmp_path, model_type, algorithm, files, message):
    with pytest.raises(ExportError, match=re.escape(message)):
        load_tokenizer(write_checkpoint(tmp_path, model_type, algorithm, files))


@pytest.mark.parametrize(
    ("model_type", "file", "message"),
    [
        ("t5", "spiece.model", "only as the SentencePiece model spiece.model"),
        ("llama", "tokenizer.model", "only as the SentencePiece model tokenizer.model"),
        ("bert", "notes.txt", "no tokenizer.json and no vocab.txt"),
        ("roberta", "vocab.json", "merges.txt"),
        ("bert", "tokenizer.json", "tokenizer.json is truncated"),
    ],
)
def test_a_vocabulary_that_cannot_be_read_is_named(tmp_path, model_type, file, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    (tmp_path / file).write_text("{")
    with pytest.raises(ExportError, match=message):
        load_tokenizer(tmp_path)


def test_deepseek_repositories_use_tokenizer_json_unmodified(tmp_path):
    checkpoint = Checkpoint(
        str(write_checkpoint(tmp_path, "llama", "bytes", {CONFIG: {"tokenizer_class": "LlamaTokenizerFast"}}))
    )
    for name in (MAP, "added_tokens.json"):
        (tmp_path / name).write_text("{}")
    checkpoint.source = Source(repo="deepseek-ai/DeepSeek-R1-Distill-Llama-8B")
    tokenizer = read_tokenizer(checkpoint, "LlamaTokenizer", generates=True)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    assert tokenizer.decode(tokenizer.encode(TEXTS[0]).ids) == f" {TEXTS[0]}"


TWO_TEMPLATES = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "usual"}]


@pytest.mark.parametrize(
    ("files", "jinja"),
    [
        ({CONFIG: {"chat_template": "config"}}, None),
        ({CONFIG: {"chat_template": "config"}}, "fïle\r\n"),
        ({CONFIG: {"chat_template": TWO_TEMPLATES}}, None),
        ({"chat_template.json": {"chat_template": "processor"}}, None),
    ],
)
def test_the_chat_template_is_the_references(tmp_path, files, jinja):
    write_checkpoint(tmp_path, "qwen2", "bytes", files)
    if jinja:
        (tmp_path / "chat_template.jinja").write_bytes(jinja.encode())
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path)
    template = chat_template.read_chat_template(Checkpoint(str(tmp_path)))
    assert template == (reference.chat_template and reference.get_chat_template())


def test_templates_with_no_default_are_rejected(tmp_path):
    write_checkpoint(tmp_path, "qwen2", "bytes", {CONFIG: {"chat_template": TWO_TEMPLATES[:1]}})
    with pytest.raises(ExportError, match=r"\['tool_use'\] and no default"):
        chat_template.read_chat_template(Checkpoint(str(tmp_path)))
