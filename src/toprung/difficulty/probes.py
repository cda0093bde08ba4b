"""A quick model that needs no torch: logistic regression on principal components, scored out of fold."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

from toprung.datasets.imageset import Images, Labels, chunks
from toprung.datasets.splits import Rows, evenly_by_class, folds_of
from toprung.stats.proportions import Floats

COMPONENTS = 128
_IMAGES_FOR_COMPONENTS = 4_000
_MOST_TRAINED = 20_000
_MOST_LOGITS = 2_000_000  # images x classes, which sets the cost of a step
_STEPS = 100


def principal_features(images: Images) -> Floats:
    """The pixels' leading principal components, as count x at most COMPONENTS.

    They do not change with the brightness or contrast of the whole set.
    """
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
    """The predicted class of each row in `queries`, by a model trained on neither it nor its group.

    `features` is count x features, with its rows in random order.
    """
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
