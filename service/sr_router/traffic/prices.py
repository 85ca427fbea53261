"""What a reply cost, and what it would have cost from the dearest model."""

from collections.abc import Mapping

import msgspec

from sr_router.backends.config import Pricing, ProviderModel
from sr_router.chat.events import Usage


class Charge(msgspec.Struct, frozen=True):
    currency: str
    cost: float
    baseline: float  # The same tokens, at the prices of the dearest model in that currency.


class PriceList:
    """The prices of one configuration. No rate of exchange is known, so each currency has its own dearest model."""

    def __init__(self, models: Mapping[str, ProviderModel]) -> None:
        self._prices = {name: model.pricing for name, model in models.items() if model.pricing}
        cheapest_first = sorted(self._prices, key=lambda name: _listed_price(self._prices[name]))
        self.dearest = {self._prices[name].currency.upper(): name for name in cheapest_first}

    def charge(self, model: str, usage: Usage, is_cached: bool) -> Charge | None:
        """`None` if the model has no price: it is not taken to be free."""
        pricing = self._prices.get(model)
        if pricing is None:
            return None
        dearest = self._prices[self.dearest[pricing.currency.upper()]]
        return Charge(pricing.currency, 0.0 if is_cached else pricing.cost(usage), dearest.cost(usage))


def _listed_price(pricing: Pricing) -> float:
    return pricing.prompt_per_1m + pricing.completion_per_1m
