"""The transform as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from riskscale.options import PathLike
from riskscale.options.tbt import DEFAULT_METHOD, DEFAULT_ROUNDS
from riskscale.tbt.claims import distances
from riskscale.tbt.model import Model, Preprocessing
from riskscale.tbt.samples import Engine, InMemory
from riskscale.tbt.training import Request, Trainer


class TBT(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The threshold balanced transformation, or a rival, on arrays of features (n, d) or images (n, height, width).

    The parameters are those of ``train_tbt``, which does the same for stores, on a cluster.
    After ``fit`` or ``load``, ``components_`` has a row for each output feature, and ``threshold_`` is the
    distance below which ``verify`` accepts a claim.
    """

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        *,
        pca: int | None = None,
        dim: int | None = None,
        rounds: int = DEFAULT_ROUNDS,
        resize: tuple[int, int] | None = None,
        equalise: bool | None = None,
        seed: int = 0,
    ) -> None:
        self.method, self.pca, self.dim, self.rounds = method, pca, dim, rounds
        self.resize, self.equalise, self.seed = resize, equalise, seed

    def fit(self, X: Any, y: Any) -> Self:
        request = Request.of(self.method, self.pca, self.dim, self.rounds, self.seed)
        X, y = validate_data(self, X, y, allow_nd=True)
        prepare, labels = (
            Preprocessing.of(X.shape[1:], self.resize, self.equalise),
            np.unique(y, return_inverse=True)[1],
        )
        return self._holding(*Trainer(Engine(), InMemory(X), prepare, labels, request.seed).train(request))

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.model_.transform(validate_data(self, X, allow_nd=True, reset=False))

    def verify(self, probes: Any, enrolled: Any) -> np.ndarray:
        """Whether each probe is the person of the ``enrolled`` samples, by the nearest (the paper's equation 2)."""
        return distances(self.transform(probes), self.transform(enrolled)).min(axis=1) < self.threshold_

    def save(self, store: PathLike, *, overwrite: bool = False) -> None:
        check_is_fitted(self)
        self.model_.save(store, overwrite=overwrite)

    @classmethod
    def load(cls, store: PathLike) -> Self:
        model = Model.load(store)
        recipe, prepare = model.record.recipe, model.record.preprocessing
        sizes = {"pca": recipe.pca, "dim": recipe.dim, "rounds": recipe.rounds or DEFAULT_ROUNDS}
        loaded = cls(recipe.method, resize=prepare.resize, equalise=prepare.equalise, seed=model.record.seed, **sizes)
        return loaded._holding(model)

    def _holding(self, model: Model) -> Self:
        self.model_, self.components_, self.threshold_ = model, model.matrix.T, model.threshold
        self._n_features_out = model.matrix.shape[1]
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.three_d_array = True
        return tags
