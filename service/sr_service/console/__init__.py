"""The console: one page, with its style and script inline.

Every `.css` and `.js` file of this folder is part of the page. The scripts are written as ES modules and joined
into one. They may use `import { a, b } from "./file.js";`, and `export` before a `const`, a class or a function.
"""

import base64
import hashlib
import re
from graphlib import TopologicalSorter
from importlib import resources
from string import Template

from litestar import Response, get
from litestar.handlers import HTTPRouteHandler

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:const|class|(?:async )?function\*?) (\w+))", re.MULTILINE)


def route(status: str, asking: str) -> HTTPRouteHandler:
    """`GET /`. The page reads the models at `status`, and posts under `asking`. Both are relative to it."""
    html = _read("console.html")
    style = "\n".join(_read(name) for name in _names(".css"))
    script = _joined_script()
    page = Template(html).substitute(style=style, script=script, status=status, asking=asking)
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "connect-src 'self'; img-src data:; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    )

    @get("/")
    async def console() -> Response[str]:
        return Response(page, media_type="text/html", headers={"content-security-policy": policy})

    return console


def _joined_script() -> str:
    """Each module comes after those that it imports."""
    sources = {name: _read(name) for name in _names(".js")}
    order = TopologicalSorter({name: _IMPORT.findall(source) for name, source in sources.items()}).static_order()
    return "\n".join(_scoped(sources[name]) for name in order)


def _scoped(module: str) -> str:
    """A function around the module keeps all but its exports private."""
    exports = ", ".join(_EXPORT.findall(module))
    body = _EXPORT.sub("", _IMPORT.sub("", module))
    return f"const {{ {exports} }} = (() => {{\n{body}\nreturn {{ {exports} }};\n}})();"


def _names(suffix: str) -> list[str]:
    return sorted(file.name for file in resources.files(__name__).iterdir() if file.name.endswith(suffix))


def _read(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
