"""How often the 95% intervals of `toprung complexity` hold the true value.

Each trial draws a fresh dataset from one source. A measure's true value is its mean over the trials, since
errors and dimension depend on the size of the set. Fisher's ratio is held to that of 60,000 images.

    python benchmarks/complexity_coverage.py [TRIALS]
"""

import sys

import numpy as np

from toprung.datasets.imageset import Split
from toprung.datasets.locate import open_dataset
from toprung.difficulty.measures import fisher_ratio
from toprung.difficulty.profile import measure

SHOWN = {
    "difficulty": "difficulty",
    "nearest_neighbour_error": "neighbour",
    "linear_probe_error": "probe",
    "intrinsic_dimension": "dimension",
    "fisher_ratio": "Fisher",
    "cumulative_spectral_gradient": "CSG",
    "image_entropy": "entropy",
}


def blobs(shares, gap):
    """Overlapping Gaussian classes in 3 x 3 pixels."""
    centres = gap * np.random.default_rng(0).normal(size=(len(shares), 3, 3, 1))

    def draw(count, random):
        labels = random.choice(len(shares), count, p=shares)
        pixels = 128 + 20 * (centres[labels] + random.normal(size=(count, 3, 3, 1)))
        return Split(pixels.clip(0, 255).astype(np.uint8), labels)

    return draw


def samples_of(name):
    train = open_dataset(name).data.splits["train"]

    def draw(count, random):
        rows = random.choice(len(train), count, replace=False)
        return Split(train.images[rows], train.labels[rows])

    return draw


def coverage(draw, count, trials):
    random = np.random.default_rng(1)
    profiles = [measure(draw(count, random)) for _ in range(trials)]
    large = draw(60_000, random)
    for key in SHOWN:
        found = [({"difficulty": each.difficulty} | each.measures)[key] for each in profiles]
        truth = np.mean([each.value for each in found])
        if key == "fisher_ratio":
            truth = fisher_ratio(large.images, large.labels).value
        yield np.mean([each.low <= truth <= each.high for each in found])


def main(trials):
    cases = [
        ("3 classes", blobs([1 / 3] * 3, 0.6), 30),
        ("2 classes", blobs([0.5, 0.5], 0.5), 300),
        ("95% one class", blobs([0.95, 0.05], 0.7), 400),
        ("50 classes", blobs([0.02] * 50, 1.2), 500),
        ("5 classes", blobs([0.2] * 5, 0.7), 6_000),
        ("Fashion-MNIST", samples_of("fashion-mnist"), 200),
    ]
    print("| Source | Images |", " | ".join(SHOWN.values()), "|\n" + "|---" * (len(SHOWN) + 2) + "|")
    for name, draw, count in cases:
        shares = " | ".join(f"{share:.0%}" for share in coverage(draw, count, trials))
        print(f"| {name} | {count:,} | {shares} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
