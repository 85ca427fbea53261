"""The English words and phrases that a paraphrase may add, drop or exchange. Every other word must be kept."""

import re

ARTICLES = frozenset({"a", "an", "the", "some", "any"})
DETERMINERS = ARTICLES | {"my", "our", "your", "this", "'s"}
COPULAS = frozenset({"is", "are", "was", "were"})

# Prepositions, by the relation that they give to the words after them.
RELATIONS = {
    "in": "in",
    "at": "in",
    "on": "on",
    "to": "to",
    "into": "to",
    "of": "of",
    "for": "for",
    "about": "about",
    "with": "with",
    "using": "with",
}
ALIKE_RELATIONS = [{"in", "on"}, {"on", "about"}, {"of", "for"}, {"of", "in"}, {"of", "about"}]

PERSONS = dict.fromkeys(("i", "me", "my", "we", "us", "our"), "speaker") | dict.fromkeys(("you", "your"), "listener")
TENSES = dict.fromkeys(("is", "are", "do", "does"), "present") | dict.fromkeys(("was", "were", "did"), "past")

# A question that starts with one of these asks for a yes or a no, about a fact, a possibility or a duty.
OPENERS = (
    dict.fromkeys(TENSES, "fact")
    | dict.fromkeys(("can", "could", "may"), "possibility")
    | {"should": "advice", "must": "duty", "will": "future"}
)

FUNCTION_WORDS = frozenset(
    """
    i my we our you your it its this that there and so just really exactly kindly
    be been being do does did have has can could would should what which how whether 's
    """.split()  # noqa: SIM905
).union(ARTICLES, COPULAS, RELATIONS)

# As verbs these add little to the words around them: "How long does the warranty last?".
LIGHT_VERBS = frozenset(
    """
    get gets make makes use uses used take takes work works last lasts find found go list play located situated
    available offer offers provide provides happen happens occur occurs exist exists need needs needed travel travels
    cause mean means perform convert
    """.split()  # noqa: SIM905
)
COURTESIES = frozenset({"hi", "hello", "hey", "thanks", "please"})
# After "what" or "which", these only name the class of the answer: "Which city is the capital?".
ANSWER_CLASSES = frozenset({"city", "kind", "kinds", "type", "types", "sort", "thing", "things"})

# Each phrase is rewritten in this order, in lower case with one space between words.
_PHRASES = [
    (r"\b(?:can't|cannot)\b", "can not"),
    (r"\bwon't\b", "will not"),
    (r"n't\b", " not"),
    (r"\b(what|how|who|where|when|why|it|that|there)'s\b", r"\1 is"),
    (r"'re\b", " are"),
    (r"'ve\b", " have"),
    (r"\bi(?:'m| am)\b", "i is"),
    (r"\bi'd\b", "i would"),
    (r"'s\b", " 's"),
    (r"\bthank you\b", "thanks"),
    (r"(?:^|(?<=you ))please ", ""),
    (r"\b(?:can|could|would|will) you (?=tell|explain|describe|give|show|help|suggest|recommend|write)", ""),
    (r"\bi (?:want|need|would like) to know\b|\bdo you know\b|\bi (?:wonder|was wondering)\b", ""),
    (r"\b(?:teach|help) me(?: how)?(?: to)?\b", "how"),
    (r"\btell me(?: about)?\b|\b(?:explain|describe)(?: to me)?\b", ""),
    (r"\b(?:define|(?:the )?(?:definition|meaning) of|meant by)\b", "what"),
    (r"\b(what does .+) mean\b", r"\1"),
    (r"\bi (?:want|need|would like) to\b", "how i"),
    (r"\b(?:instructions|(?:the )?process|(?:the )?procedure) (?=to|for)", "steps "),
    (r"\b(?:what (?:is|are) )?(?:the |an? |some )?(?:best |right |good )?(?:ways?|steps) (?:to|for|of)\b", "how"),
    (r"\bwhat steps (?:do|should) i (?:take|follow) to\b", "how i"),
    (r"\b(?:a |the )?recipe for\b", "how make"),
    (r"\bwhat (is|was) (.+) like\b(?= in | at |$)", r"how \1 \2"),
    (r"^is (?!it )(.+) (safe|legal|ok|okay|easy|hard) to (\w+)$", r"is it \2 to \3 \1"),
    (r"^(?:is|are) (.+) (?:allowed|able) to\b", r"can \1"),
    (r"\b(what (?:should|can|do) i do) (?:if|when)\b", r"\1"),
    (r"\bhow do (.+) differ$", r"what difference of \1"),
    (r"\b(?:the )?(?:author|writer) of\b", "wrote"),
    (r"\bthe (invent|creat|found|discover|paint|direct|compos|design)[eo]r of\b", r"\1ed"),
    (r"\bcapital city\b", "capital"),
    (r"\bhow do (?:i|you) say\b", "translate"),
    (r"\bwhat (?:can|should|do) i do to\b", "how i"),
    (r"\bhow (?:to|(?:do|can|would|should) you|(?:does|can) one)\b", "how"),
    (r"\b(?:is it possible|am i able|am i allowed) to\b", "can i"),
    (r"\bwhere (?:can|do) i find\b", "where"),
    (r"\bwhat (?:makes|causes)\b|\bhow come\b", "why"),
    (r"\b(?:what (?:is|are) )?the (?:reasons?|causes?)(?: why| that| for| of)?\b", "why"),
    (r"\b(?:in |at )?(?:what|which) (?:year|time|date)(?= (?:is|was|do|does|did|will) (?!it\b))", "when"),
    (r"\bhow much (?:does|do) (.+) cost\b", r"what \1 cost"),
    (r"\bhow (?:tall|high)\b", "what height"),
    (r"\bhow (?:big|large)\b", "what size"),
    (r"\bhow long\b", "what length"),
    (r"\bhow fast\b", "what speed"),
    (r"\bhow far\b", "what distance"),
    (r"\bhow old\b", "what age"),
    (r"\bdifferences? between\b", "difference of"),
    (r"\bback up\b", "backup"),
    (r"\bset up\b", "setup"),
    (r"\b(?:log|sign) in(?:to)?\b", "login"),
    (r"\b(?:log|sign) out\b", "logout"),
]
PHRASES = [(re.compile(pattern), replacement) for pattern, replacement in _PHRASES]

# The words of a group stand for its first. The groups are synonyms, spellings, irregular forms and numerals.
_GROUPS = """
    change/update/modify/alter/edit delete/remove/erase create/make/made/generate write/compose/draft/wrote/written
    fix/repair/mend buy/purchase/bought start/begin/began end/finish choose/pick/select recommend/suggest
    contact/reach connect/join get/obtain/got/request
    find/locate check/verify need/require allow/permit help/assist use/utilise/utilize
    enable/activate disable/deactivate reply/respond improve/boost reduce/decrease happen/occur keep/retain
    summary/summarise/summarize difference/differ safe/safely quick/quickly/fast big/large biggest/largest
    nearest/closest cost/price benefit/advantage drawback/disadvantage/downside tip/advice problem/issue
    photo/picture/photograph film/movie shop/store car/automobile child/kid/children doctor/physician
    symptom/sign often/frequently correct/right mistake/error app/application info/information who/whom
    colour/color centre/center kilometre/kilometer/km metre/meter litre/liter kilogram/kg favourite/favorite
    pay/paid take/took/taken eat/ate/eaten go/went/gone speak/spoke/spoken build/built send/sent lose/lost win/won
    forget/forgot/forgotten sell/sold 1/one 2/two 3/three 4/four 5/five 6/six 7/seven 8/eight 9/nine 10/ten
    """
SYNONYMS = [group.split("/") for group in _GROUPS.split()]

_SUFFIX = re.compile(r"(?<=\w{3})(?:(?<![siu])s|(?<!e)ed|ing)$|(?<=^us)(?:ed|ing)$")
_STEM_END = re.compile(r"(?<=\w\w)(?:ie|[eyi])$|(?<=([b-df-hj-np-tv-z]))\1$")


def is_inflected(word: str) -> bool:
    return bool(_SUFFIX.search(word))


def stem(word: str) -> str:
    """A word without its inflection. A Snowball stemmer would also join "university" with "universe"."""
    return _STEM_END.sub("", _SUFFIX.sub("", word))
