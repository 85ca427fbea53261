"""A router that needs no model, and requests that meet each of its outcomes, for tests and benchmarks."""

from tests.fronting import decision, provider

WORDS = {"code": "python", "faq": "hours", "shaky": "poem", "greeting": "hello"}


def config_of(working, failing):
    models = [
        provider("small", working, pricing={"prompt_per_1m": 1, "completion_per_1m": 2}),
        provider("large", working, pricing={"prompt_per_1m": 10, "completion_per_1m": 20}),
        provider("euro", working, pricing={"currency": "EUR", "prompt_per_1m": 100, "completion_per_1m": 400}),
        provider("local", working),
        provider("down", failing),
    ]
    signals = {
        "keywords": [{"name": name, "keywords": [word]} for name, word in WORDS.items()],
        "pii": [{"name": "personal", "predicate": {"gte": 0.5}}],
    }
    decisions = [
        decision("private", "pii:personal", plugins={"fast_response": {"message": "No."}}, priority=9),
        decision("code", "keyword:code", "large", priority=4),
        decision("faq", "keyword:faq", "small", plugins={"response_cache": {"mode": "exact", "scope": "global"}}),
        decision("shaky", "keyword:shaky", "down", "small", fallback={"enabled": True}),
        decision("greeting", "keyword:greeting", plugins={"fast_response": {"message": "Hello."}}),
    ]
    apis = {"chat_completions": {}, "messages": {}, "responses": {}}
    return {
        "listeners": [{"port": 0, "apis": apis}],
        "providers": {"defaults": {"model": "small"}, "models": models},
        "recipes": [{"name": "desk", "signals": signals, "decisions": decisions}],
        "global": {"model_catalog": {"bindings": {"pii": "patterns"}}},
    }


def send_one_of_each(front):
    for text in ("Thanks", "Fix my python", "Your hours?", "Your hours?", "A poem", "I am ada@example.com", "hello"):
        front.chat(text)
    for model in ("down", "local", "euro"):
        front.chat("Thanks", model)
