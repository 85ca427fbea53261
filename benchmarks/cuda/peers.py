"""The same models in PyTorch, in 16 bits on a GPU."""

import os

import sentence_transformers
import torch
import transformers

from sr_export.reference.d3 import Reference
from sr_packs.d3 import prompt
from sr_packs.decisions.questions import read_question


def run_with_defaults(run, inputs):
    """`sr_packs` turns the tokenizer's thread pool off for the process, and a peer would have it on."""
    os.environ["TOKENIZERS_PARALLELISM"] = "true"
    run(inputs)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"


def select_dtype(device, gpu_dtype):
    return torch.float32 if device == "cpu" else gpu_dtype


class D3Peer:
    """Transformers uses flash-linear-attention if it is installed."""

    def __init__(self, checkpoint, device):
        reference = Reference(checkpoint)
        dtype = select_dtype(device, torch.bfloat16)
        self.tokenizer = reference.tokenizer
        self._codes = reference.decision["codes"]
        self._model = reference.model.language_model.to(device, dtype)
        self._readout = reference.readout.to(device, dtype)

    @torch.inference_mode()
    def compute_logits(self, states, question):
        turns = (prompt.user_turn(state, read_question(question), self._codes) for state in states)
        prompts = [prompt.HEAD + turn + prompt.TAIL for turn in turns]
        batch = self.tokenizer(prompts, add_special_tokens=False, padding=True, return_tensors="pt")
        batch = batch.to(self._readout.device)
        mask = batch.attention_mask
        masks = {"full_attention": mask.bool()[:, None, None, :], "linear_attention": mask}
        hidden = self._model(input_ids=batch.input_ids, attention_mask=masks, use_cache=False).last_hidden_state
        return (hidden[:, -1] @ self._readout.T).cpu()


def load_embedder(checkpoint, device):
    model = sentence_transformers.SentenceTransformer(str(checkpoint), device=device)
    return model.to(select_dtype(device, torch.float16))


def load_generator(checkpoint, device):
    """A function that samples exactly `token_count` tokens after a prompt of token ids."""
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=select_dtype(device, torch.bfloat16))
    model.to(device)

    def generate_tokens(prompt_ids, token_count):
        lengths = {"min_new_tokens": token_count, "max_new_tokens": token_count}
        ids = torch.tensor([prompt_ids], device=device)
        return model.generate(ids, do_sample=True, top_k=None, pad_token_id=0, **lengths).cpu()

    return generate_tokens
