"""Response distributions. A new one is a file and a line in `FAMILIES`."""

import inspect
from typing import Any

from statsmodels.genmod import families as sm_families

from glmx.errors import GlmxError, suggestion
from glmx.families.base import Family
from glmx.families.beta import Beta
from glmx.families.beta_binomial import BetaBinomial
from glmx.families.binomial import Binomial
from glmx.families.exponential import Exponential
from glmx.families.gamma import Gamma
from glmx.families.geometric import Geometric
from glmx.families.hurdle import HurdleNegativeBinomial, HurdlePoisson
from glmx.families.inverse_gaussian import InverseGaussian
from glmx.families.lognormal import Lognormal
from glmx.families.multinomial import Multinomial
from glmx.families.negbin import NegativeBinomial
from glmx.families.normal import Normal
from glmx.families.poisson import Poisson
from glmx.families.student import StudentT
from glmx.families.truncated import TruncatedNegativeBinomial, TruncatedPoisson
from glmx.families.tweedie import Tweedie
from glmx.families.zoab import ZeroOneAugmentedBeta

FAMILIES: dict[str, type[Family]] = {
    "normal": Normal,
    "binomial": Binomial,
    "poisson": Poisson,
    "negbin": NegativeBinomial,
    "gamma": Gamma,
    "beta": Beta,
    "zoab": ZeroOneAugmentedBeta,
    "multinomial": Multinomial,
    "lognormal": Lognormal,
    "inverse_gaussian": InverseGaussian,
    "exponential": Exponential,
    "geometric": Geometric,
    "t": StudentT,
    "beta_binomial": BetaBinomial,
    "tweedie": Tweedie,
    "truncated_poisson": TruncatedPoisson,
    "truncated_negbin": TruncatedNegativeBinomial,
    "hurdle_poisson": HurdlePoisson,
    "hurdle_negbin": HurdleNegativeBinomial,
}
# Other spellings, statsmodels' class names among them.
ALIASES = {
    "gaussian": "normal",
    "binary": "binomial",
    "bernoulli": "binomial",
    "negativebinomial": "negbin",
    "ordinal": "multinomial",
    "studentt": "t",
    "student": "t",
}


def get_family(family: Any = "normal", link: Any = None, **options: Any) -> Family:
    """A family from its name, its class, or an object of glmx's or statsmodels'. Options of None are not given."""
    options = {name: value for name, value in (options | {"link": link}).items() if value is not None}
    if isinstance(family, type) and issubclass(family, sm_families.Family):
        family = family()
    if isinstance(family, Family):
        if not options:
            return family
        kind = type(family)
        own = {name: getattr(family, name) for name in inspect.signature(kind).parameters if name != "link"}
        options = own | {"link": family.link_name} | options
    elif isinstance(family, sm_families.Family):
        kind = _named(type(family).__name__)
        own = {"power": family.var_power} if isinstance(family, sm_families.Tweedie) else {}
        options = own | {"link": family.link} | options
    else:
        kind = _named(family)
    for name in options.keys() - {"link"}:
        if name not in inspect.signature(kind).parameters:
            label = family.name if isinstance(family, Family) else kind.name
            raise GlmxError(f"{name}= does not apply to the {label} family. Leave it out, or change the family.")
    return kind(**options)


def _named(name: Any) -> type[Family]:
    plain = "".join(filter(str.isalnum, str(name).lower()))
    wanted = ALIASES.get(plain, plain).replace("_", "")
    found = next((kind for key, kind in FAMILIES.items() if key.replace("_", "") == wanted), None)
    if found is None:
        raise GlmxError(f"Unknown family {name!r}. {suggestion(name, FAMILIES)}")
    return found
