"""Old import path."""

from toprung.training import sampling

Pacer, pacer_for = sampling.PacedSampler, sampling.build_paced_sampler
places_in_class = sampling.quantiles_in_class
