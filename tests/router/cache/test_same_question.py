"""Through a real front end with MiniLM, the cache answers only the same question."""

import json
import uuid

import pytest

from sr_router.cache import wording
from tests.fronting import _Handler, chat_backend, front_end, provider
from tests.samples import MINILM

POLICY = "You are the assistant of a shop. Answer briefly, and never invent a price. Orders leave on working days. "
TEMPLATES = {
    "bare": "{}",
    "short": "Answer in one line: {}",
    "before": POLICY * 4 + "Question: {}",
    "after": "{}\n" + POLICY * 4,
    "unpunctuated": POLICY.replace(".", "") * 4 + "{} " + POLICY.replace(".", ""),
    "too long to embed": POLICY * 15 + "\n<q>{}</q>\n" + POLICY * 15,
    "with other scripts": "你好 🙂\n{}",
}
TOOLS = [{"type": "function", "function": {"name": "move", "parameters": {}}}]
CALL = {"index": 0, "id": "1", "type": "function", "function": {"name": "move", "arguments": "{}"}}


@pytest.fixture(scope="module")
def front(pack_of, t5_pack):
    # The "judged" recipe's judge accepts everything, so its misses come from the wording checks.
    match_by_recipe = {"auto": {"recall": {"min_similarity": 0.8}}, "judged": {"judge": {"min_score": 0}}}
    recipes = [
        {
            "name": name,
            "plugins": [{"type": "response_cache", "configuration": {"scope": "global", "semantic": {"match": match}}}],
        }
        for name, match in match_by_recipe.items()
    ]
    deployments = {"vela-embedding": {"artifact": str(pack_of(MINILM))}, "primary": {"artifact": str(t5_pack)}}
    with chat_backend() as backend:
        config = {
            "providers": {"defaults": {"model": "m"}, "models": [provider("m", backend)]},
            "entrypoints": [
                {"model_names": [name], "recipe": name, "default": name == "auto"} for name in match_by_recipe
            ],
            "recipes": recipes,
            "global": {"model_catalog": {"deployments": deployments}},
        }
        with front_end(config) as running:
            yield running


def matches(front, *texts, **fields):
    """How each text is answered, in a partition of their own."""
    user = uuid.uuid4().hex
    replies = [front.chat(text, user=user, **fields).raise_for_status() for text in texts]
    return [reply.headers.get("x-vsr-cache-match", "miss") for reply in replies]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("怎么煮咖啡", "怎么修电脑"),
        ("怎么煮咖啡", "怎么煮咖啡?"),
        ("Как сварить кофе?", "Как сварить чай?"),
        ("What does 🍕 mean?", "What does 🚀 mean?"),
        ("Suggest a song", "Suggest a song 😭"),
        ("Translate 咖啡 into English", "Translate 电脑 into English"),
        ("Look up " + "ab" * 60, "Look up " + "cd" * 60),
        ("Convert miles to kilometres", "Convert kilometres to miles"),
        ("Convert 5 miles to kilometres", "What is 5 kilometres in miles?"),
        ("Move my money from savings to checking", "Move my money to savings from checking"),
        ("Did Alice pay Bob?", "Was Alice paid by Bob?"),
        ("What eats snakes?", "What do snakes eat?"),
        ("Can I call you tomorrow?", "Can you call me tomorrow?"),
        ("Email the report to Jan", "Email the report to Jane"),
        ("Is 100 Mb enough?", "Is 100 MB enough?"),
        ("Set a timer for 5 minutes", "Set a timer for 5 hours"),
        ("Trains on Monday morning", "Trains on Friday morning"),
        ("I want tea, not coffee", "I want coffee, not tea"),
        ("Who is the king of Spain?", "Who was the king of Spain?"),
        ("if a:\n    b()\n    c()\nd()", "if a:\n    b()\nc()\nd()"),
    ],
)
def test_another_question_misses_and_its_repeat_is_exact(front, first, second):
    for model in ("auto", "judged"):
        assert matches(front, first, second, second, model=model) == ["miss", "miss", "exact"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("What is the capital of Australia?", "Tell me the capital of Australia"),
        ("How do I change my email address?", "How can I update my email address?"),
        ("How do I reverse a list in Python?", "how to reverse a list in Python"),
        ("What is a black hole?", "Can you explain a black hole?"),
        ("Where is the station?", "Where's the station?"),
    ],
)
def test_a_paraphrase_hits(front, first, second):
    assert matches(front, first, second) == ["miss", "semantic"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("How many letters are in the word cat?", "How many letters are in the word cats?"),
        ("Delete the file", "Delete the files"),
        ("Delete the file", "Delete my file"),
        ("Delete the file", "How do I delete the file?"),
        ("Reverse the string: Hello", "Reverse the string: hello"),
        ("Spell colour backwards", "Spell color backwards"),
        ("Cat spelled backwards", "cat spelled backwards"),
        ("Is big a noun?", "Is large a noun?"),
        ("What is i squared?", "What is I squared?"),
        ("Count the words in the cat sat", "Count the words in a cat sat"),
        ("Translate I can't go into French", "Translate I cannot go into French"),
        ("Base64 encode hello", "Base64 encode hello."),
        ("Reverse the string hello?", "Reverse the string hello"),
        ("Uppercase hello world", "Uppercase hello  world"),
        ("Correct this sentence: How do I pay?", "Correct this sentence: How can I pay?"),
        ("How do I pay?\nTranslate the above", "How can I pay?\nTranslate the above"),
        ("What do I eat?", "What should I eat?"),
        ("How did I pay?", "How can I pay?"),
        ("Show me my balance", "Explain my balance"),
        ("Who owns the club?", "Who owned the club?"),
        ("When did the sale end?", "When will the sale end?"),
        ("Translate hello into French", "Translate thanks into French"),
        ("Write a poem about rain", "Write a short poem about rain"),
    ],
)
def test_different_operand_or_mood_is_a_miss(front, first, second):
    assert matches(front, first, second) == matches(front, second, first) == ["miss", "miss"]


@pytest.mark.parametrize("role", ["system", "developer", "user"])
def test_paraphrase_after_another_message_needs_the_judge(front, role):
    instruction = {"role": role, "content": "Translate each message into French."}
    conversations = [[instruction, {"role": "user", "content": f"How {verb} I pay?"}] for verb in ("do", "can", "can")]
    assert matches(front, *conversations) == ["miss", "miss", "exact"]
    assert matches(front, *conversations[:2], model="judged") == ["miss", "semantic"]


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_paraphrase_inside_a_template_needs_the_judge(front, template):
    paraphrases = [template.format(f"How {verb} I reset my password?") for verb in ("do", "can")]
    assert matches(front, *paraphrases) == ["miss", "semantic" if template == "{}" else "miss"]


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_what_differs_decides_inside_a_template(front, template):
    others = ["When do you open?", "How long is the warranty?", "How do I reset my router?", "Where is my order?"]
    questions = ["How do I reset my password?", *others, "How can I reset my password?"]
    assert matches(front, *map(template.format, questions), model="judged") == ["miss"] * 5 + ["semantic"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("said", [{"tool_calls": [CALL]}, {"function_call": CALL["function"]}])
def test_a_reply_with_a_tool_call_answers_only_its_exact_request(front, monkeypatch, stream, said):
    def call_a_tool(handler):
        handler.rfile.read(int(handler.headers["content-length"]))
        choice = {"index": 0, "delta" if stream else "message": said, "finish_reason": "stop"}
        data = json.dumps({"choices": [choice]})
        body = (f"data: {data}\n\ndata: [DONE]\n\n" if stream else data).encode()
        handler.send_response(200)
        handler.send_header("content-type", "text/event-stream" if stream else "application/json")
        handler.send_header("content-length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)

    texts = ["How do I move my money?", "How can I move my money?", "How do I move my money?"]
    assert matches(front, *texts, tools=TOOLS, stream=stream) == ["miss", "semantic", "exact"]
    monkeypatch.setattr(_Handler, "do_POST", call_a_tool)
    assert matches(front, *texts, tools=TOOLS, stream=stream) == ["miss", "miss", "exact"]


def test_an_unlisted_word_is_left_to_the_judge_with_only_its_own_sentence():
    asked = ("How do I wash a jumper?", "How do I launder a jumper?")
    rewording = wording.compare(*(f"{POLICY}{text} {POLICY}" for text in asked))
    assert rewording == wording.Rewording([asked], needs_judge=True)


def test_queries_that_differ_in_many_places_are_not_compared():
    def compare(places):
        return wording.compare(*(f"How {verb} I pay? {POLICY}" * places for verb in ("do", "can")))

    assert (len(compare(4).passages), compare(5)) == (4, None)
