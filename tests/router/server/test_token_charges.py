"""A token limit counts every field that is forwarded, in each API."""

import uuid

import pytest

from tests.fronting import USAGE, chat_backend, front_end, provider

LIMIT = 1_000_000
TEXT = "word " * 20_000  # 100 KB, or 25,000 tokens.
SCHEMA = {"type": "object", "description": TEXT}
MESSAGES = [{"role": "user", "content": "Hi"}]
CHAT, RESPONSES, ANTHROPIC = "/v1/chat/completions", "/v1/responses", "/v1/messages"
BODY_BY_PATH = {
    CHAT: {"messages": MESSAGES},
    RESPONSES: {"input": "Hi"},
    ANTHROPIC: {"messages": MESSAGES, "max_tokens": 9},
}


@pytest.fixture(scope="module")
def front():
    rule = {"name": "tokens", "match": {"user": "*"}, "tokens_per_unit": LIMIT, "unit": "day"}
    apis = {"chat_completions": {}, "responses": {}, "messages": {}}
    with chat_backend() as backend:
        config = {
            "listeners": [{"port": 0, "apis": apis, "identity": {"trust_headers": True}}],
            "providers": {"models": [provider("small", backend)]},
            "global": {"services": {"ratelimit": {"providers": [{"type": "local-limiter", "rules": [rule]}]}}},
        }
        with front_end(config) as running:
            yield running


def get_charged_tokens(front, path, fields, user):
    """The total that `user` has been charged when this request is admitted."""
    body = {"model": "small", **BODY_BY_PATH[path], **fields}
    response = front.http.post(path, json=body, headers={"x-authz-user-id": user}).raise_for_status()
    return LIMIT - int(response.headers["x-ratelimit-remaining"])


def build_image_fields(url):
    return {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}}),
        (CHAT, {"chat_template_kwargs": {"documents": [TEXT]}}),
        (CHAT, {"functions": [{"name": "a", "parameters": SCHEMA}]}),
        (CHAT, {"vendor_field": f"data:image/png;base64,{TEXT}"}),
        (CHAT, {"stop": [TEXT]}),
        (CHAT, {"messages": [{"role": "user", "content": "Hi", "name": TEXT}]}),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}}}),
        (ANTHROPIC, {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}),
    ],
)
def test_every_forwarded_field_is_charged(front, path, fields):
    assert 25_000 < get_charged_tokens(front, path, fields, uuid.uuid4().hex) < 25_100


def test_inline_image_is_capped(front):
    fields = build_image_fields("data:image/png;base64," + "A" * 2_000_000)
    assert 4096 < get_charged_tokens(front, CHAT, fields, "inline") < 4200


def test_image_url_is_charged_by_the_reported_usage(front):
    get_charged_tokens(front, CHAT, build_image_fields("https://images.test/a.png"), "linked")
    assert USAGE["total_tokens"] < get_charged_tokens(front, CHAT, {}, "linked") < USAGE["total_tokens"] + 30
