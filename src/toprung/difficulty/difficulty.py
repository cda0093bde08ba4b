"""The one figure by which datasets are put in order."""

from toprung.datasets.imageset import ImageSet
from toprung.difficulty.saved import profile_of
from toprung.stats.interval import Interval

RULE = (
    "Difficulty is the mean of the nearest-neighbour and linear-probe errors on held-out training images, "
    "with every class counting equally, divided by the error of guessing: 0 is solved, 1 is guesswork."
)


def measure_difficulty(data: ImageSet) -> Interval:
    """Raises InputError, without the dataset's name, where under two classes have two training images."""
    return profile_of(data).difficulty
