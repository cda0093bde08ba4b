"""A quick model that needs no torch: logistic regression on principal components, scored out of fold."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

from toprung.datasets.imageset import Images, Labels, chunks
from toprung.datasets.sample import evenly_by_class
from toprung.datasets.splits import Rows
from toprung.stats.classes import rank_in_class
from toprung.stats.proportions import Floats

COMPONENTS = 128
FOLDS = 5
_IMAGES_FOR_COMPONENTS = 4_000
_MOST_TRAINED = 20_000
_MOST_LOGITS = 2_000_000  # images x classes, which sets the cost of a step
_STEPS = 100


def principal_features(images: Images) -> Floats:
    """The leading components of the pixels. Brightness and contrast of the whole set do not matter."""
    pixels = images.reshape(len(images), -1)
    fitted = pixels[:: -(-len(pixels) // _IMAGES_FOR_COMPONENTS)].astype(np.float32)
    centre = fitted.mean(axis=0)
    _, lengths, axes = randomized_svd(
        fitted - centre, min(COMPONENTS, *fitted.shape), n_iter=2, random_state=0
    )
    spreads = lengths / np.sqrt(len(fitted))
    varies = spreads > max(1e-3, 1e-4 * spreads[0])
    if not varies.any():
        return np.zeros((len(images), 1))
    # Halfway to whitening: the solver converges quickly, and the faint components stay faint.
    projection = (axes[varies] / np.sqrt(spreads[varies] * spreads[0])[:, None]).T.astype(np.float32)
    return np.vstack([(pixels[part] - centre) @ projection for part in chunks(images)], dtype=np.float64)


def out_of_fold_predictions(
    features: Floats, labels: Labels, queries: Rows, groups: Labels | None = None
) -> Labels:
    """Each query's class, by a model that saw neither it nor its group. The rows must be in random order."""
    folds = folds_of(labels, groups)
    classes = len(np.unique(labels))
    most = min(_MOST_TRAINED, max(4 * classes, _MOST_LOGITS // classes))
    predicted = np.empty(len(queries), dtype=np.int64)
    for fold in np.unique(folds[queries]):
        rest = np.flatnonzero(folds != fold)
        trained = rest[evenly_by_class(labels[rest], most)]
        held = folds[queries] == fold
        if len(np.unique(labels[trained])) == 1:
            predicted[held] = labels[trained[0]]
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the budget of steps is part of the probe
            warnings.filterwarnings("ignore", "The number of unique classes")
            model = LogisticRegression(class_weight="balanced", max_iter=_STEPS)
            model.fit(features[trained], labels[trained])
        predicted[held] = model.predict(features[queries[held]])
    return predicted


def folds_of(labels: Labels, groups: Labels | None) -> Labels:
    if groups is None:
        # A fifth of each class in order, so that queries from the front of a large set need only one fit.
        return np.asarray(FOLDS * rank_in_class(labels) // np.bincount(labels)[labels])
    _, first, owner = np.unique(groups, return_index=True, return_inverse=True)
    dealt_class_by_class = np.argsort(np.lexsort((first, labels[first]))) % FOLDS
    return dealt_class_by_class[owner]
