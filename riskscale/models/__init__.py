"""Models that forecast the identification rate in a gallery larger than the measured one, a file for each.

A model is a function that takes ``Searches`` and returns an object with ``rate(size, rank)``, or that raises
``CannotFitError``. To add one, write its file and give it a name in ``MODELS``.
``pooled_tail`` is the one model of another kind: it forecasts false alarms.

The models share the other files. ``searches``, ``histogram`` and ``hypergeometric`` hold what was measured. ``risk``,
``extension``, ``least_squares`` and ``clamps`` help to fit it.
"""

from riskscale.models.beta import Beta
from riskscale.models.binomial import Binomial, johnson
from riskscale.models.classexreg import classexreg
from riskscale.models.latent import latent
from riskscale.models.lead import lead
from riskscale.models.probit import probit
from riskscale.models.recommended import Recommended
from riskscale.models.searches import Fit
from riskscale.models.tail import tail
from riskscale.models.wang_bhanu import wang_bhanu
from riskscale.models.weibull import Weibull

MODELS: dict[str, Fit] = {
    "recommended": Recommended.fit,
    "weibull": Weibull.fit,
    "binomial": Binomial.fit,
    "exact": lambda searches: searches,
    "beta": Beta.fit,
    "latent": latent,
    "lead": lead,
    "probit": probit,
    "tail": tail,
    "johnson": johnson,
    "grother-phillips": Binomial.fit,
    "wang-bhanu": wang_bhanu,
    "classexreg": classexreg,
}
# The models that every result has, whichever others are asked for.
ALWAYS = ("recommended", "weibull", "binomial", "exact", "beta", "latent")
