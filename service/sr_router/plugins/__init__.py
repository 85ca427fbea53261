"""Plugins: what a route does to a request. A new one is a file here, and a line in `PLUGINS`."""

from sr_router.plugins.fast_response import FastResponse
from sr_router.plugins.header_mutation import HeaderMutation
from sr_router.plugins.masking import Masking
from sr_router.plugins.plugin import Plugin
from sr_router.plugins.request_params import RequestParams
from sr_router.plugins.response_cache import ResponseCache
from sr_router.plugins.system_prompt import SystemPrompt

# In the order in which they run. Masking comes first of the changes, because its offsets are those of the text as sent.
PLUGINS: dict[str, type[Plugin]] = {
    "fast_response": FastResponse,
    "masking": Masking,
    "request_params": RequestParams,
    "system_prompt": SystemPrompt,
    "header_mutation": HeaderMutation,
    "response_cache": ResponseCache,
}
