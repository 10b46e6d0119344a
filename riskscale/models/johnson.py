"""The count method of Johnson et al.: each probe's risk is the share of its testers that won."""

from riskscale.models.base import Evidence
from riskscale.models.binomial import Binomial


def johnson(evidence: Evidence) -> Binomial:
    evidence.require()
    return Binomial(evidence.standings.count / evidence.standings.testers, evidence.shares)
