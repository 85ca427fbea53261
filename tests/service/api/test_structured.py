"""Schemas through stock clients: on a worker, and through the offline example in all three client formats."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

from tests.fronting import front_end
from tests.samples import MINILM, NER, ROOT, SMOL
from tests.serving import checked, serve

NAME = "qwen3-chat"
ASKING = [{"role": "user", "content": "Describe the capital of France."}]


class Kind(BaseModel):
    kind: Literal["city", "village"]


class Place(Kind):
    stars: int = Field(ge=1, le=5)


class Answer(BaseModel):
    name: str = Field(max_length=12)
    place: Place
    is_large: bool | None


@pytest.fixture(scope="module")
def server(pack_of):
    with serve(pack_of(NAME)) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def test_a_streamed_form_is_the_whole_one(client):
    fields = {"model": NAME, "messages": ASKING, "response_format": Answer, "n": 2, "seed": 3, "max_tokens": 150}
    fields["reasoning_effort"] = "none"  # Random weights would think until they ran out of tokens.
    whole = client.chat.completions.parse(**fields)
    with client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    assert all(isinstance(choice.message.parsed, Answer) for choice in whole.choices)
    assert [choice.message.parsed for choice in streamed.choices] == [choice.message.parsed for choice in whole.choices]
    assert streamed.usage.completion_tokens == whole.usage.completion_tokens


def test_the_stream_helper_counts_each_logprob_of_each_choice_once(client):
    fields = {"model": NAME, "messages": ASKING, "n": 3, "seed": 3, "max_tokens": 4, "logprobs": True}
    whole = client.chat.completions.create(**fields)
    with client.chat.completions.stream(**fields) as stream:
        streamed = stream.until_done().current_completion_snapshot

    def tokens(reply):
        return [[entry.token for entry in choice.logprobs.content] for choice in reply.choices]

    assert tokens(streamed) == tokens(whole)


def test_completions_take_both_fields_and_refusals_name_the_keyword(server):
    def complete(**fields):
        return checked(server)("/v1/completions", {"prompt": "a", "seed": 0} | fields)

    assert complete(structured_outputs={"choice": ["yes", "no"]}).json()["choices"][0]["text"] in ("yes", "no")
    assert complete(response_format={"type": "json_object"}).json()["choices"][0]["text"].startswith("{")
    refused = complete(response_format={"type": "json_schema", "json_schema": {"schema": {"uniqueItems": True}}})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "response_format.json_schema.schema")
    assert "uniqueItems" in refused.json()["error"]["message"]


def test_a_grammar_that_fails_midway_leaves_other_replies_alone(client):
    endless = {"structured_outputs": {"grammar": 'start: /[ab]/ /[cd]/ /[ef]/ loop\nloop: "x" loop'}}
    fields = {"model": NAME, "prompt": "a", "max_tokens": 300}
    stream = client.completions.create(**fields, stream=True, extra_body={"ignore_eos": True})
    with ThreadPoolExecutor() as pool:
        chunks = pool.submit(list, stream)
        with pytest.raises(openai.BadRequestError, match="grammar cannot be enforced"):
            client.completions.create(**fields, extra_body=endless)
        with pytest.raises(openai.APIError, match="grammar cannot be enforced"):
            list(client.completions.create(**fields, stream=True, extra_body=endless))
    assert chunks.result()[-1].choices[0].finish_reason == "length"


def test_the_offline_example_fills_in_a_form_in_every_client_format(pack_of, tmp_path):
    for repo in (SMOL, NER, MINILM):
        (tmp_path / repo.rpartition("/")[2]).symlink_to(pack_of(repo))
    environment = os.environ | {"ROUTER_PORT": "0", "SR_PACKS": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    with front_end(ROOT / "examples/offline.yaml", environment=environment) as front:
        client = front.openai()
        fields = {"model": "auto", "messages": ASKING, "temperature": 0, "max_tokens": 80}
        answer = client.chat.completions.parse(**fields, response_format=Answer).choices[0].message.parsed
        assert answer.name == "Paris"
        response = client.responses.parse(model="auto", input=ASKING, temperature=0, text_format=Answer)
        assert response.output_parsed == answer
        # Anthropic's client moves bounds into descriptions, so its schema has none.
        message = front.anthropic().messages.parse(model="auto", messages=ASKING, max_tokens=80, output_format=Kind)
        assert isinstance(message.parsed_output, Kind)

        # The same question in another form is not answered from the cache.
        def text(**form):
            return client.chat.completions.create(**fields, extra_body=form).choices[0].message.content

        assert [text(structured_outputs={"choice": [word]}) for word in ("a", "b")] == ["a", "b"]
        assert isinstance(
            client.chat.completions.parse(**fields, response_format=Place).choices[0].message.parsed, Place
        )
        asking = [{"role": "user", "content": 'Repeat this JSON: {"capital": "Paris"}'}]
        reply = client.chat.completions.create(**fields | {"messages": asking}, response_format={"type": "json_object"})
        assert isinstance(json.loads(reply.choices[0].message.content), dict)
