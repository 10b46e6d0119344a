"""``TBT``: the transform as a scikit-learn estimator, for samples that are in memory. It needs no cluster."""

import logging
from typing import Self

import numpy as np
import numpy.typing as npt
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from riskscale.errors import in_python
from riskscale.inputs import ids
from riskscale.options.accepted import ImageSize, Number, PathLike
from riskscale.options.tbt import DEFAULT_METHOD, DEFAULT_ROUNDS, FitOptions
from riskscale.tbt.claims import distances
from riskscale.tbt.model import Model, Preprocessing
from riskscale.tbt.samples import LEFT_OUT
from riskscale.tbt.training import train

log = logging.getLogger("riskscale")


class TBT(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The threshold balanced transformation, or one of the methods it is compared with, as a scikit-learn transformer.

    It learns a linear map after which one Euclidean distance threshold suits every subject. ``train_tbt`` does the same
    for stores, on a cluster.

    Parameters
    ----------
    method
        ``"damped-tbt"``, ``"tbt"`` (as published), ``"s-tbt"``, ``"pca-lda"`` or ``"eigenfaces"``.
    pca
        How many principal components to keep. By default it is chosen from the samples.
    dim
        How many features to output. By default it is chosen from the samples.
    rounds
        The most rounds that the method ``"tbt"`` may take.
    resize
        First resize images to this (width, height).
    equalise
        Whether to equalise each sample's histogram. By default, images are equalised and features are not.
    seed
        The seed for choosing the samples that are held out to learn the threshold.

    Attributes
    ----------
    components_
        The map, with a row for each output feature.
    threshold_
        The distance below which ``verify`` accepts a claim.
    model_
        The model as ``train_tbt`` returns it. Its ``record`` has the settings that were chosen.

    Examples
    --------
    >>> tbt = riskscale.TBT().fit(samples, subjects)
    >>> features = tbt.transform(probes)
    """

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        *,
        pca: Number | None = None,
        dim: Number | None = None,
        rounds: Number = DEFAULT_ROUNDS,
        resize: ImageSize | None = None,
        equalise: bool | None = None,
        seed: Number = 0,
    ) -> None:
        self.method = method
        self.pca = pca
        self.dim = dim
        self.rounds = rounds
        self.resize = resize
        self.equalise = equalise
        self.seed = seed

    def fit(self, X: npt.ArrayLike, y: npt.ArrayLike) -> Self:
        """Learn the transform and its threshold.

        Parameters
        ----------
        X
            Features of shape (samples, features), or images of shape (samples, height, width).
        y
            The subject of each sample. A sample is left out if that is empty, or a database's NULL as text.

        Returns
        -------
        TBT
            This estimator, fitted.

        Raises
        ------
        InputError
            If a parameter is out of range, there is only one subject, or no subject has two samples.
        ValueError
            If a sample is not finite, or ``X`` and ``y`` differ in length.

        Examples
        --------
        >>> tbt = riskscale.TBT("pca-lda", dim=39).fit(images, subjects)
        """
        options = FitOptions(**self.get_params())
        for warning in options.without_effect():
            log.warning(in_python(warning))
        samples, subjects = validate_data(self, X, y, allow_nd=True)
        is_labelled = ~np.isin(subjects.astype(str), [ids.UNLABELLED, *ids.NULLS])
        if not is_labelled.all():
            log.warning("%s samples have no subject, and are left out.", f"{np.count_nonzero(~is_labelled):,}")
        labels = np.full(len(subjects), LEFT_OUT)
        _, labels[is_labelled] = np.unique(subjects[is_labelled], return_inverse=True)
        preprocessing = Preprocessing.of(samples.shape[1:], options)
        [model] = train([options], samples, preprocessing, labels)
        return self._holding(model)

    def transform(self, X: npt.ArrayLike) -> np.ndarray:
        """Map samples to features that are compared by Euclidean distance.

        Parameters
        ----------
        X
            Features or images, of the shape that was trained on.

        Returns
        -------
        numpy.ndarray
            A row of features for each sample.

        Raises
        ------
        ValueError
            If the estimator is not fitted, or the samples have another shape or are not finite.

        Examples
        --------
        >>> features = tbt.transform(probes)
        """
        check_is_fitted(self)
        samples = validate_data(self, X, allow_nd=True, reset=False)
        return self.model_.transform(samples)

    def verify(self, probes: npt.ArrayLike, enrolled: npt.ArrayLike) -> np.ndarray:
        """Decide whether each probe is the person whose samples are ``enrolled`` (the paper's equation 2).

        Parameters
        ----------
        probes
            The samples to decide on, not yet transformed.
        enrolled
            One or more samples of the claimed subject, not yet transformed.

        Returns
        -------
        numpy.ndarray
            For each probe, True if the nearest enrolled sample is closer than ``threshold_``.

        Raises
        ------
        ValueError
            As ``transform`` does.

        Examples
        --------
        >>> accepted = tbt.verify(probes, samples[subjects == "ada"])
        """
        to_nearest_enrolled = distances(self.transform(probes), self.transform(enrolled)).min(axis=1)
        return to_nearest_enrolled < self.threshold_

    def save(self, store: PathLike, *, overwrite: bool = False) -> None:
        """Write the model to a store, which ``load``, ``apply_tbt`` and ``run_audit(transform=...)`` can read.

        Parameters
        ----------
        store
            A path or a URL.
        overwrite
            Replace a model that is already there.

        Raises
        ------
        InputError
            If ``store`` holds a model and ``overwrite`` is False, or holds anything else.

        Examples
        --------
        >>> tbt.save("model.zarr")
        """
        check_is_fitted(self)
        self.model_.save(store, overwrite=overwrite)

    @classmethod
    def load(cls, store: PathLike) -> Self:
        """Read a model that ``save`` or ``train_tbt`` wrote.

        Parameters
        ----------
        store
            A path or a URL.

        Returns
        -------
        TBT
            A fitted estimator, whose ``pca`` and ``dim`` are those that training settled on.

        Raises
        ------
        InputError
            If there is no model there, or it is damaged or from a later release.

        Examples
        --------
        >>> riskscale.TBT.load("model.zarr").transform(probes)
        """
        model = Model.load(store)
        record = model.record
        loaded = cls(
            record.recipe.method,
            pca=record.recipe.pca,
            dim=record.recipe.dim,
            rounds=record.recipe.rounds or DEFAULT_ROUNDS,
            resize=record.preprocessing.resize,
            equalise=record.preprocessing.equalise,
            seed=record.seed,
        )
        return loaded._holding(model)

    def _holding(self, model: Model) -> Self:
        self.model_ = model
        self.components_ = model.matrix.T
        self.threshold_ = model.threshold
        self._n_features_out = model.matrix.shape[1]
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.three_d_array = True
        return tags
