"""The wire formats. A new one is a folder here, and an entry in `FORMATS`."""

from sr_router.chat.formats.messages.replies import MessagesReplies
from sr_router.chat.formats.messages.requests import MessagesRequests
from sr_router.chat.formats.openai.replies import OpenAiReplies
from sr_router.chat.formats.openai.requests import ChatCompletionsRequests, CompletionsRequests
from sr_router.chat.formats.responses.replies import ResponsesReplies
from sr_router.chat.formats.responses.requests import ResponsesRequests
from sr_router.chat.wire_format import WireFormat

CHAT_COMPLETIONS = WireFormat(
    "chat_completions", "/v1/chat/completions", "messages", ChatCompletionsRequests(), OpenAiReplies(is_chat=True)
)
COMPLETIONS = WireFormat(
    "chat_completions", "/v1/completions", "prompt", CompletionsRequests(), OpenAiReplies(is_chat=False)
)
RESPONSES = WireFormat("responses", "/v1/responses", "input", ResponsesRequests(), ResponsesReplies())
MESSAGES = WireFormat("messages", "/v1/messages", "messages", MessagesRequests(), MessagesReplies())

# By the path on which a listener takes each.
FORMATS = {wire_format.path: wire_format for wire_format in (CHAT_COMPLETIONS, COMPLETIONS, RESPONSES, MESSAGES)}
# By a model's `api_format`.
BACKEND_FORMATS = {wire_format.api: wire_format for wire_format in (CHAT_COMPLETIONS, RESPONSES, MESSAGES)}
