"""Simulated audits whose true rates are known at every gallery size. The kinds differ in ways that real matchers do."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special, stats

from riskscale.commands.simulate import Population
from riskscale.models.hypergeometric import hits

_TRUTH_PROBES = 100_000
_POOL_PROBES, _POOL_TESTERS = 20_000, 200_000


@dataclass(frozen=True)
class Case:
    """An Owner-Tester audit, and the rank-1 rate of the whole population at any size."""

    kind: str
    mated: np.ndarray
    scores: np.ndarray
    truth: Callable[[int], float]


class _LookAlikes:
    """Normal scores, but for a rare group of testers that scores higher."""

    def __init__(self, share: float, lift: float) -> None:
        self.share, self.lift = share, lift

    def rvs(self, size: tuple[int, int], random_state: np.random.Generator) -> np.ndarray:
        return random_state.normal(size=size) + self.lift * (random_state.random(size) < self.share)

    def sf(self, x: np.ndarray) -> np.ndarray:
        return (1 - self.share) * special.ndtr(-x) + self.share * special.ndtr(self.lift - x)


_LAWS = {
    "normal": lambda rng: stats.norm(),
    "logistic": lambda rng: stats.logistic(scale=0.55),
    "gumbel": lambda rng: stats.gumbel_r(scale=0.78),
    "student": lambda rng: stats.t(rng.uniform(12, 40)),
    "look-alikes": lambda rng: _LookAlikes(10 ** rng.uniform(-2.5, -1), rng.uniform(0.8, 1.8)),
}


def _by_scores(kind: str, rng: np.random.Generator) -> tuple[Callable, Callable]:
    """Each probe has its own level and spread of non-match scores. Mated scores have a skewed tail of poor captures."""
    law, n = _LAWS[kind](rng), _TRUTH_PROBES
    level, spread = rng.normal(0, rng.uniform(0.1, 0.7), n), np.exp(rng.normal(0, rng.uniform(0.02, 0.2), n))
    quality = rng.normal(0, rng.uniform(0.8, 2.5), n) - rng.exponential(rng.uniform(0, 1.5), n)
    quality += level * rng.random()

    def sample(strength: float, probes: int, testers: int) -> tuple[np.ndarray, np.ndarray]:
        scores = law.rvs(size=(probes, testers), random_state=rng)
        return quality[:probes] + 6 * strength, level[:probes, None] + spread[:probes, None] * scores

    return lambda strength, n: law.sf((quality[:n] + 6 * strength - level[:n]) / spread[:n]), sample


def _by_geometry(kind: str, rng: np.random.Generator) -> tuple[Callable, Callable]:
    """Gaussian identities with log-normal capture noise, whose distances and cosines have known laws."""
    dim, n = int(2 ** rng.uniform(4, 8)), _TRUTH_PROBES
    identity, scatter = np.sqrt(rng.chisquare(dim, n)), np.exp(rng.normal(0, rng.uniform(0.15, 0.45), n))
    along, across = rng.normal(size=n), rng.chisquare(dim - 1, n)
    cosines = stats.beta((dim - 1) / 2, (dim - 1) / 2, -1, 2)

    def probes_at(strength: float, n: int) -> tuple[np.ndarray, np.ndarray]:
        noise = scatter[:n] * np.exp(1 - strength)
        ahead = identity[:n] + noise * along[:n]
        square = ahead**2 + noise**2 * across[:n]
        return (ahead / np.sqrt(square) if kind == "cosine" else -noise * np.sqrt(along[:n] ** 2 + across[:n])), square

    def risk(strength: float, n: int) -> np.ndarray:
        mated, square = probes_at(strength, n)
        return cosines.sf(mated) if kind == "cosine" else special.chndtr(mated**2, dim, square)

    def sample(strength: float, probes: int, testers: int) -> tuple[np.ndarray, np.ndarray]:
        mated, square = probes_at(strength, probes)
        if kind == "cosine":
            return mated, cosines.rvs((probes, testers), rng)
        return mated, -np.sqrt(rng.noncentral_chisquare(dim, square[:, None], (probes, testers)))

    return risk, sample


def _rate(risks: np.ndarray, size: int) -> float:
    return float(np.mean((1 - risks) ** (size - 1)))


def _analytic(kind: str, rng: np.random.Generator, probes: int, testers: int, rate: float) -> Case:
    risk, sample = (_by_scores if kind in _LAWS else _by_geometry)(kind, rng)
    weak, strong = -2.0, 6.0
    for _ in range(12):
        middle = (weak + strong) / 2
        weak, strong = (middle, strong) if _rate(risk(middle, 20_000), testers + 1) < rate else (weak, middle)
    risks = risk(weak, _TRUTH_PROBES)
    return Case(kind, *sample(weak, probes, testers), lambda size: _rate(risks, size))


@cache
def _pool(kind: str, variant: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Embeddings, with each probe's count of better testers by brute force in a large gallery."""
    rng, everyone = np.random.default_rng(variant), np.arange(_POOL_PROBES + _POOL_TESTERS)
    if kind == "clustered":
        population = Population(len(everyone), 32 + 32 * (variant % 2), variant, 0.5 if variant < 0x100 else 1.2)
        templates, probes = population.templates(everyone), population.probes(everyone[:_POOL_PROBES])
    else:  # Uneven axes and heavy tails, as in behavioural features.
        axes = np.arange(1, 41) ** -rng.uniform(0.3, 0.7)
        templates = (rng.standard_t(5, (len(everyone), 40)) * axes).astype("f4")
        noise = (0.2 if variant < 0x100 else 0.7) * np.exp(rng.normal(0, 0.3, (_POOL_PROBES, 1)))
        probes = (templates[:_POOL_PROBES] + noise * rng.standard_t(5, (_POOL_PROBES, 40)) * axes**0.8).astype("f4")
    templates, probes = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (templates, probes))
    mated, testers = (probes * templates[:_POOL_PROBES]).sum(axis=1), templates[_POOL_PROBES:]
    above = sum(
        (probes @ testers[first : first + 250].T > mated[:, None]).sum(axis=1, dtype=np.int32)
        for first in range(0, _POOL_TESTERS, 250)
    )
    return probes, testers, mated, above


def _pooled(kind: str, rng: np.random.Generator, probes: int, testers: int, variant: int) -> Case:
    vectors, gallery, mated, above = _pool(kind, variant)
    rows, columns = rng.choice(len(vectors), probes, replace=False), rng.choice(len(gallery), testers, replace=False)
    everyone = np.full(len(above), _POOL_TESTERS)

    def truth(size: int) -> float:
        return float(hits(above, 0 * above, everyone, size, 1).mean())

    return Case(kind, mated[rows], vectors[rows] @ gallery[columns].T, truth)


def _rescaled(case: Case, rng: np.random.Generator) -> Case:
    """Vendors seldom report raw scores. A rising map changes no rate, but it does change the shape of the tail."""
    low, middle, high = np.quantile(case.scores[:200], [0.5, rng.uniform(0.8, 0.99), 0.999])
    steepness, gap = rng.uniform(0.5, 2), rng.uniform(0.3, 1.5)
    rescale = [
        lambda x: special.expit(steepness * x),
        lambda x: np.arcsinh(np.sinh(np.minimum(steepness * x, 30)) * 4) + x,
        lambda x: x + gap * (x > 0),
        lambda x: np.exp(steepness * x / 2),
    ][rng.integers(4)]
    mated, scores = (rescale((x.astype(np.float64) - middle) / (high - low)) for x in (case.mated, case.scores))
    return Case(f"{case.kind}, rescaled", mated, scores, case.truth)


KINDS = [*_LAWS, "cosine", "euclidean", "clustered", "heavy-tailed"]


def ordinary(count: int, seed: int) -> Iterator[Case]:
    """500 to 3,000 owners and 50 to 2,000 testers, mostly with rank-1 rates of 0.6 to 0.99. Half are rescaled."""
    for number in range(count):
        rng, kind = np.random.default_rng([seed, number]), KINDS[number % len(KINDS)]
        probes = int(500 * 6 ** rng.random())
        if kind in KINDS[-2:]:
            case = _pooled(kind, rng, probes, int(50 * 4 ** rng.random()), 0x100 + 2 * seed + number % 2)
        else:
            case = _analytic(kind, rng, probes, int(50 * 40 ** rng.random()), 1 - 0.01 * 40 ** rng.random())
        yield _rescaled(case, rng) if rng.random() < 0.5 else case


def strong(count: int, seed: int) -> Iterator[Case]:
    """2,000 owners among whom fewer than ten misses are seen."""
    number = 0
    while count:
        rng, kind = np.random.default_rng([seed, number, 1]), KINDS[number % len(KINDS)]
        number += 1
        if kind in KINDS[-2:]:
            case = _pooled(kind, rng, 2000, int(200 * 10 ** rng.random()), 2 * seed + number % 2)
        else:
            case = _analytic(kind, rng, 2000, int(200 * 10 ** rng.random()), 1 - 0.5 * 16 ** rng.random() / 2000)
        if (case.scores.max(axis=1) >= case.mated).sum() < 10:
            count -= 1
            yield case
