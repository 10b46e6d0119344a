"""From counts and scores to rates: what was measured, and models of what lies beyond.

Every model, by the name that users give it.
"""

from riskscale.models import binomial
from riskscale.models.beta import Beta
from riskscale.models.binomial import Binomial, johnson
from riskscale.models.classexreg import classexreg
from riskscale.models.latent import latent
from riskscale.models.probit import probit
from riskscale.models.recommended import Recommended
from riskscale.models.tail import Tail
from riskscale.models.wang_bhanu import wang_bhanu
from riskscale.models.weibull import Weibull
from riskscale.searches import Fit

MODELS: dict[str, Fit] = {
    "recommended": Recommended.fit,
    "weibull": Weibull.fit,
    "binomial": Binomial.fit,
    "exact": lambda evidence: evidence,
    "beta": Beta.fit,
    "latent": latent,
    "probit": probit,
    "tail": Tail(),
    "johnson": johnson,
    "grother-phillips": binomial.detection,
    "wang-bhanu": wang_bhanu,
    "classexreg": classexreg,
}
ALWAYS = ("recommended", "weibull", "binomial", "exact", "beta", "latent")
