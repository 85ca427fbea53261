"""Which `$name` in a config is an environment variable, and which is text."""

import json

import pytest

from sr_router.schema import document
from sr_router.schema.problems import Problems
from tests.fronting import chat_backend, decision, front_end, provider


def read_config(tmp_path, config, **environment):
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    problems = Problems("config.yaml")
    return document.read(tmp_path / "config.yaml", environment, problems), problems.errors


@pytest.mark.parametrize("text", ["Step $i: ${user_content}", "${user_content}", "$Name, $camelCase and $_"])
def test_unset_lower_case_name_is_text(tmp_path, text):
    assert read_config(tmp_path, {"prompt": text}) == ({"prompt": text}, [])


def test_lower_case_name_expands_if_set_or_defaulted(tmp_path):
    assert read_config(tmp_path, {"url": "$host:${port:-80}"}, host="box") == ({"url": "box:80"}, [])


@pytest.mark.parametrize(
    "config",
    [
        {"prompt": "${USER_2}"},
        {"listeners": [{"api_keys": ["$router_key"]}]},
        {"backend": {"api_key": "${key}"}},
        {"backend": {"headers": {"Authorization": "Bearer $token"}}},
        {"redis": {"password": "$password"}},
    ],
)
def test_unset_upper_case_name_or_credential_is_error(tmp_path, config):
    _, (error,) = read_config(tmp_path, config)
    assert "is not set" in error


def test_template_text_reaches_backend_unchanged():
    prompt = "For each $i, summarize ${user_content}."
    plugins = {"system_prompt": {"enabled": True, "system_prompt": prompt}}
    with chat_backend() as backend:
        config = {
            "listeners": [{"name": "open", "port": 0}],
            "providers": {"defaults": {"model": "small"}, "models": [provider("small", backend)]},
            "recipes": [{"name": "desk", "decisions": [decision("all", None, "small", plugins=plugins)]}],
        }
        with front_end(config) as router:
            assert router.chat("hi").status_code == 200
        assert backend.last.body["messages"][0] == {"role": "system", "content": prompt}
