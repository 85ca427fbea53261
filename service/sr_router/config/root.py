"""The whole file, and what is under `global` besides the catalog."""

from typing import Literal

import msgspec

from sr_router.backends.config import Providers
from sr_router.cache.config import StoreConfig
from sr_router.config.authz import Authz
from sr_router.config.catalog import Catalog
from sr_router.config.fallback import Fallback
from sr_router.config.listeners import HostChecked, Listener
from sr_router.config.management import Management
from sr_router.config.ratelimit import RateLimit
from sr_router.config.recipes import Entrypoint, PluginEntry, Recipe, Strategy
from sr_router.history.config import ResponseApi
from sr_router.schema.addresses import LOOPBACK
from sr_router.schema.section import Name, Port, Section
from sr_router.signals.guards import JailbreakRule
from sr_router.signals.pii import PiiRule


class Headers(Section):
    debug: Literal["none", "any", "authenticated"] = "none"


class RouterSettings(Section):
    enabled: bool = True
    strategy: Strategy = "priority"
    list_backend_models: bool = False
    headers: Headers = Headers()
    fallback: Fallback = Fallback()
    allow_lossy_translation: list[Literal["tool_result.is_error", "messages[].role"]] = []
    # The flat layout's two guards, which read every request, those for a named model too.
    prompt_guard: JailbreakRule | None = None
    pii_guard: PiiRule | None = None


class MetricsSettings(HostChecked):
    enabled: bool = True
    bind_address: Name = LOOPBACK
    port: Port = 9190


class Observability(Section):
    metrics: MetricsSettings = MetricsSettings()


class AuditLog(Section):
    path: Name | None = None  # `None` is the standard error.


class Services(Section):
    observability: Observability = Observability()
    management_api: Management = Management()
    audit_log: AuditLog = AuditLog()
    authz: Authz = Authz()
    ratelimit: RateLimit = RateLimit()
    response_api: ResponseApi = ResponseApi()


class Stores(Section):
    response_cache: StoreConfig = StoreConfig()


class Global(Section):
    router: RouterSettings = RouterSettings()
    services: Services = Services()
    stores: Stores = Stores()
    plugins: list[PluginEntry] = []
    model_catalog: Catalog = Catalog()


class Config(Section):
    version: Literal["v0.5", "v0.3"] = "v0.5"
    listeners: list[Listener] = []
    providers: Providers = Providers()
    recipes: list[Recipe] = []
    entrypoints: list[Entrypoint] = []
    shared: Global = msgspec.field(name="global", default=Global())
