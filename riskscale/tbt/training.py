"""From labelled samples to a model."""

from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from riskscale.errors import InputError, whole_number
from riskscale.options.tbt import DEFAULT_METHOD, DEFAULT_ROUNDS, METHODS
from riskscale.tbt.balance import Search
from riskscale.tbt.methods import Recipe, converged, fit
from riskscale.tbt.model import Model, Preprocessing, Record
from riskscale.tbt.moments import Moments
from riskscale.tbt.samples import Engine, Samples, digest
from riskscale.tbt.tuning import HeldOut, Panel, tune


@dataclass(frozen=True)
class Request:
    """What the user asked for. None leaves a dimension to be chosen."""

    method: str = DEFAULT_METHOD
    pca: int | None = None
    dim: int | None = None
    rounds: int = DEFAULT_ROUNDS
    seed: int = 0

    @classmethod
    def of(cls, method: str, pca: int | None, dim: int | None, rounds: int, seed: int) -> "Request":
        if str(method).lower() not in METHODS:
            raise InputError(f"The method {method!r} is unknown. Choose one of: {', '.join(METHODS)}.")
        rounds, seed = whole_number(rounds, "--rounds", 1, 1000), whole_number(seed, "--seed", 0)
        # Their ranges depend on the samples, and are checked later.
        pca, dim = (int(n) if isinstance(n, np.integer | float) and n % 1 == 0 else n for n in (pca, dim))
        return cls(method.lower(), pca, dim, rounds, seed)

    def recipe(self, held_out: HeldOut) -> Recipe:
        pca, dim = self._dimensions(held_out.moments)
        if self.method == "damped-tbt":
            return tune(held_out, self.pca and pca, self.dim and dim)
        return Recipe(self.method, pca, dim, self.rounds if self.method == "tbt" else 0)

    def _dimensions(self, moments: Moments) -> tuple[int, int]:
        most, classes = moments.rank, len(moments.counts)
        limit = "the rank of the samples"
        if self.method not in ("eigenfaces", "damped-tbt"):
            most, limit = moments.most_pca, f"{limit}, and their number less that of the classes"
        pca = most if self.pca is None else whole_number(self.pca, f"--pca (limited by {limit})", 1, most)
        limit = limit if self.pca is None else "--pca"
        if self.method == "eigenfaces":
            most, usual = pca, pca if self.pca else min(pca, classes - 1)
        else:
            most = usual = min(pca, classes - 1)
            limit = "the number of classes, less one" if classes - 1 < pca else limit
        return pca, usual if self.dim is None else whole_number(self.dim, f"--dim (limited by {limit})", 1, most)


@dataclass(frozen=True)
class Trainer:
    """The samples, read once. Any number of methods can then be trained."""

    engine: Engine
    samples: Samples
    prepare: Preprocessing
    labels: np.ndarray
    seed: int
    input_fingerprint: str = ""

    def __post_init__(self) -> None:
        counts = np.bincount(self.labels)
        if len(counts) < 2:
            raise InputError("All samples are of one class (subject). Training needs at least 2 classes.")
        if counts.max() < 2:
            raise InputError("No class (subject) has two samples. Training needs at least 2 samples of some class.")

    def train(self, *requests: Request) -> list[Model]:
        panel = Panel.choose(self.labels, self.seed)
        found = digest(self.engine, self.samples, self.prepare, self.labels, panel.rows)
        moments, search = found.moments, self.engine.search
        if not np.trace(moments.between) > 1e-20 * max(np.trace(moments.scatter.matrix), found.mean @ found.mean):
            raise InputError("Every class has the same centre, so nothing tells them apart. Check the features.")
        held_out, models = HeldOut(panel, found.wanted, self.labels[panel.rows], moments), []
        for request in requests:
            recipe = request.recipe(held_out)
            [claims] = held_out.claims(partial(_transforms, recipe, search))
            threshold, eer = claims.equal_error()
            training = fit(recipe, moments, search)
            record = Record(
                request=asdict(request),
                recipe=recipe,
                preprocessing=self.prepare,
                samples=len(self.labels),
                classes=len(moments.counts),
                rounds=tuple(training.rounds),
                converged=converged(training.rounds) if recipe.method == "tbt" else None,
                imbalance=training.gaps().imbalance(training.scales),
                held_out_eer=eer,
                seed=self.seed,
                input_fingerprint=self.input_fingerprint,
            )
            matrix = training.transform if found.span is None else found.span @ training.transform
            threshold *= moments.spread(training.transform)
            models.append(Model(matrix, found.mean, threshold, record, found.fingerprints))
        return models


def _transforms(recipe: Recipe, search: Search, moments: Moments) -> list[np.ndarray]:
    return [fit(recipe, moments, search).transform]
