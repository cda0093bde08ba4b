"""Questions about models' results on benchmarks. Nothing here trains a model or imports torch."""
