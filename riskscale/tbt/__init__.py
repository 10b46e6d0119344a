"""The threshold balanced transformation (TBT; Yan, Xu and Tang, 2007), and the methods that it is compared with.

TBT learns a linear map of features or images, after which one distance threshold suits every subject. A *class* is a
subject, and its *centre* is the mean of its samples. Equation numbers are the paper's. docs/tbt.md is the user's guide.

- Entry points: ``graph`` (train and apply, on Dask) and ``evaluation`` do the work of the commands, and ``estimator``
  that of scikit-learn.
- Training: ``samples`` reads the input once, ``tuning`` chooses settings, and ``training`` makes the ``model``.
- Evaluation: ``splits`` measures the methods on one split of the samples, and ``figures`` draws them.
- The mathematics: ``moments``, ``methods``, ``balance`` and ``claims``.
"""
