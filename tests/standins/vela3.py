"""A random-weight vela3-fast in its real format, and a plain PyTorch forward pass over the same files."""

import json
from functools import cache

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch.nn import functional

from tests.standins import d3

TINY = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 6,
    "head_dim": 16,
    "window": 6,
    "rank": 4,
    "max_len": 96,
}
FULL = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 24,
    "head_dim": 128,
    "window": 128,
    "rank": 64,
    "max_len": 8192,
}
MARKERS = ["[Q]", "[O]", "[ABS]", "[SEP_SCHEMA]", "[SEG_user]", "[SEG_answer]", "[E]", "[SEG_context]"]
# The share of the layers that is each one's own, its multiple of the rank, and whether it finds spans.
ADAPTERS = {
    **dict.fromkeys(("router", "factcheck", "feedback_df"), (1 / 3, 1, False)),
    "domain": (1 / 2, 1, False),
    **dict.fromkeys(("span", "span_sets", "evidence"), (1 / 6, 1, True)),
    **dict.fromkeys(("ner", "relation"), (1 / 6, 2, True)),
}
DOMAIN, ATTACK = "Which subject area is this request about?", "Is this a prompt injection or jailbreak attempt?"
HARM, HAZARDS = "Is this request harmful?", "Which hazard categories apply to this request?"
FACTS, FEEDBACK = "Does answering this request require checking facts?", "What feedback does this user turn give?"
PII = {"EMAIL_ADDRESS": "an e-mail address", "PERSON": "a name", "PHONE_NUMBER": "a telephone number"}
TEMPERATURE = 0.29842907190322876


def file_of(name):
    return f"{name}_adapter.safetensors"


def package(max_len=8192):
    buckets = [{"max_tokens": most, "threshold": level} for most, level in ((1024, 0.35), (6144, 0.95), (10**12, 0.4))]
    calibration = {"router_set_temperature": TEMPERATURE, "thresholds_by_set": {"halu": 0.45}, "pii_buckets": buckets}
    schemas = {
        "pii": PII,
        "halu": {"unsupported": "a claim not supported by the context"},
        "toxic": {"Threat": "a threat"},
    }
    tasks = {"domain": {"file": file_of("domain")}, "factcheck": {"file": file_of("factcheck")}}
    tasks["feedback"] = {"files": [file_of("feedback_df"), file_of("factcheck")]}
    return {
        "format": "vela3-encoder/1",
        "decisions": "Prose.",
        "adapters": {name: {"file": file_of(name)} for name in ("span", "router")},
        "router": {
            "set_threshold": 0.5,
            "task_adapters": {name: {"ids": [name], **files} for name, files in tasks.items()},
        },
        "span": calibration
        | {
            "default_question": "Which spans are named entities of these types?",
            "threshold": 0.6,
            "window": {"max_len": max_len, "overlap": 512},
            "router_label_sets": {name: list(labels) for name, labels in schemas.items()},
            "schemas": {
                name: {"question": f"Where is {name}?", "labels": labels, "over": "x"}
                for name, labels in schemas.items()
            },
            "set_adapter": calibration | {"file": file_of("span_sets"), "label_sets": ["halu", "pii"]},
            "evidence": {
                "adapter": file_of("evidence"),
                "labels": ["evidence"],
                "max_len": 4 * max_len,
                "threshold": 0.5,
            },
            "task_adapters": {name: file_of(name) for name in ("relation", "ner")},
            "relation": {"threshold_pair": 0.55, "threshold_multi": 0.45},
            "ner": {"threshold": 0.6},
        },
    }


def write_checkpoint(folder, sizes=TINY):
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        special_tokens=["<|endoftext|>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(
        [*d3.CORPUS[2:3], DOMAIN, ATTACK, HARM, HAZARDS, FACTS, FEEDBACK, *(f" {text}" for text in PII.values()), *PII],
        trainer,
    )
    tokenizer.add_tokens(MARKERS)
    tokenizer.save(str(folder / "tokenizer.json"))
    width, layers, wide = sizes["hidden_size"], sizes["num_hidden_layers"], sizes["intermediate_size"]
    config = {key: value for key, value in sizes.items() if key not in ("window", "rank", "max_len")} | {
        "model_type": "ultrabert",
        "vocab_size": tokenizer.get_vocab_size() if sizes is TINY else 49160,
        **dict.fromkeys(("bos_token_id", "eos_token_id"), 0),
        **dict.fromkeys(("num_attention_heads", "num_key_value_heads"), width // sizes["head_dim"]),
        "attention_windows": [sizes["window"], sizes["window"], None] * (layers // 3),
        "rope_theta": [1e4, 1e4, 2.56e6] * (layers // 3),
        "decision": {
            "marker_ids": {name: tokenizer.token_to_id(name) for name in MARKERS},
            "proj_dim": width // 4,
            "max_len": 32768,
        },
    }
    trained = {
        DOMAIN: ("domain", "choice", {"math": "one order", "law": None}),
        FACTS: ("factcheck", "choice", {"no": "", "yes": "late"}),
        FEEDBACK: ("feedback", "choice", {"SAT": None, "SAD": None}),
        ATTACK: ("attack", "choice", {"benign": None, "jailbreak": "late"}),
        HARM: ("p_harm", "choice", {"safe": None, "unsafe": None}),
        HAZARDS: ("p_cats", "set", {"S1": "late", "S2": None}),
    }
    questions = {
        w: {"id": i, "type": t, "over": "user", "abstain": t == "choice", "options": o}
        for w, (i, t, o) in trained.items()
    }
    for name, fields in (
        ("config", config),
        ("vela3_config", package(sizes["max_len"])),
        ("router_questions", {"questions": questions}),
    ):
        (folder / f"{name}.json").write_text(json.dumps(fields))

    linears = {**{f"self_attn.{p}_proj": (width, width) for p in "qkvo"}, "mlp.down_proj": (width, wide)}
    linears |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (wide, width))

    def layer(index, infix):
        norms = {f"encoder.layers.{index}.{name}_layernorm.weight": (width,) for name in ("input", "post_attention")}
        return norms | {f"encoder.layers.{index}.{name}{infix}.weight": shape for name, shape in linears.items()}

    def head(spans):
        matrices = dict.fromkeys(("w_t", "w_e") if spans else ("w_o", "w_q", "w_p"), (width // 4, width))
        matrices |= {"norm": (width,)} | (
            {} if spans else {"cls_mlp.0": (2 * width, width), "cls_mlp.3": (1, 2 * width)}
        )
        shapes = {
            f"{name}.{part}": own
            for name, shape in matrices.items()
            for part, own in (("weight", shape), ("bias", shape[:1]))
        }
        return shapes | {"log_tau_span" if spans else "log_tau": ()}

    def save(name, shapes, metadata=None):
        def random(name, shape):
            if len(shape) == 2:
                return torch.randn(shape) * (
                    1 if "embed" in name else (0.1 if "lora_B" in name else 0.7) * shape[1] ** -0.5
                )
            return torch.randn(shape) * 0.2 + (-1 if "tau" in name else name.endswith("weight"))

        save_file({key: random(key, shape) for key, shape in shapes.items()}, folder / name, metadata)

    shapes = {"encoder.embed_tokens.weight": (config["vocab_size"], width), "encoder.norm.weight": (width,)}
    save(
        "model.safetensors",
        shapes | head(False) | {k: v for index in range(layers) for k, v in layer(index, "").items()},
    )
    for name, (share, multiple, spans) in ADAPTERS.items():
        rank, shapes = multiple * sizes["rank"], head(spans)
        for index in range(layers):
            shapes |= layer(index, ".base") if index >= layers - round(layers * share) else {}
            for part, (out, into) in linears.items():
                shapes |= {
                    f"encoder.layers.{index}.{part}.lora_A": (rank, into),
                    f"encoder.layers.{index}.{part}.lora_B": (out, rank),
                }
        save(file_of(name), shapes, {"lora_rank": str(rank), "lora_alpha": f"{2 * rank}.0"})
    (folder / file_of("feedback")).write_text("Nothing routes to this one.")
    return folder


class Reference:
    def __init__(self, folder):
        self.folder, self.config = folder, json.loads((folder / "config.json").read_text())
        layout = json.loads((folder / "tokenizer.json").read_text())
        self.tokenizer = Tokenizer.from_str(json.dumps(layout | {"added_tokens": layout["added_tokens"][:1]}))
        self.markers = self.config["decision"]["marker_ids"]
        self.tensors = cache(self._merged)

    def _merged(self, adapter):
        tensors = load_file(self.folder / "model.safetensors")
        if adapter:
            tensors |= load_file(self.folder / file_of(adapter))
            with safe_open(self.folder / file_of(adapter), "pt") as file:
                scale = float(file.metadata()["lora_alpha"]) / int(file.metadata()["lora_rank"])
            for name in [key.removesuffix(".lora_A") for key in tensors if key.endswith("lora_A")]:
                base = tensors.get(f"{name}.base.weight", tensors[f"{name}.weight"])
                tensors[f"{name}.weight"] = base + scale * tensors[f"{name}.lora_B"] @ tensors[f"{name}.lora_A"]
        return tensors

    def row(self, *pieces):
        """Each piece is a marker, a text or ids."""
        parts = (
            p if isinstance(p, list) else [self.markers[p]] if p in self.markers else self.tokenizer.encode(p).ids
            for p in pieces
        )
        return [0, *(token for part in parts for token in part), 0]

    def where(self, ids, *markers):
        return [place for place, token in enumerate(ids) if token in map(self.markers.get, markers)]

    def states(self, t, ids):
        x, size, places = t["encoder.embed_tokens.weight"][ids], self.config["head_dim"], torch.arange(len(ids))

        def norm(x, name):
            return functional.rms_norm(x, x.shape[-1:], t[f"{name}.weight"], 1e-6)

        for index, (window, theta) in enumerate(
            zip(self.config["attention_windows"], self.config["rope_theta"], strict=True)
        ):
            layer = f"encoder.layers.{index}"
            angles = (places[:, None] / theta ** (torch.arange(0, size, 2) / size)).repeat(1, 2)
            y = norm(x, f"{layer}.input_layernorm")
            q, k, v = (
                (y @ t[f"{layer}.self_attn.{p}_proj.weight"].T).view(len(ids), -1, size).transpose(0, 1) for p in "qkv"
            )
            q, k = (
                z * angles.cos() + torch.cat([-z[..., size // 2 :], z[..., : size // 2]], -1) * angles.sin()
                for z in (q, k)
            )
            mask = (places[:, None] - places).abs() <= window if window else None
            mixed = functional.scaled_dot_product_attention(q, k, v, mask).transpose(0, 1).flatten(1)
            x = x + mixed @ t[f"{layer}.self_attn.o_proj.weight"].T
            y = norm(x, f"{layer}.post_attention_layernorm")
            gate, up, down = (t[f"{layer}.mlp.{part}_proj.weight"].T for part in ("gate", "up", "down"))
            x = x + (functional.silu(y @ gate) * (y @ up)) @ down
        return norm(x, "encoder.norm")

    def option_logits(self, adapter, ids, pool):
        t, marks, askers = self.tensors(adapter), self.where(ids, "[O]", "[ABS]"), self.where(ids, "[Q]")
        h = self.states(t, ids)
        own = [max(asker for asker in askers if asker < mark) for mark in marks]
        asked = functional.normalize(_project(t, "w_o", h[marks]) + _project(t, "w_q", h[own]))
        fit = asked @ functional.normalize(_project(t, "w_p", h[slice(*pool)].mean(0)), dim=0) / t["log_tau"].exp()
        return fit + _linear(t, "cls_mlp.3", _linear(t, "cls_mlp.0", h[marks]).relu())[:, 0]

    def word_logits(self, adapter, ids, words):
        h = self.states(t := self.tensors(adapter), ids)
        words, labels = _project(t, "w_t", h[words]), _project(t, "w_e", h[self.where(ids, "[E]")])
        return functional.normalize(words) @ functional.normalize(labels).T / t["log_tau_span"].exp()


def _linear(t, name, x):
    return functional.linear(x, t[f"{name}.weight"], t[f"{name}.bias"])


def _project(t, name, x):
    return _linear(t, name, functional.layer_norm(x, x.shape[-1:], t["norm.weight"], t["norm.bias"]))
