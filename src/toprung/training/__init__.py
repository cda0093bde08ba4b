"""Training one stage.

`stage` builds a `loop.Trainer` from a stage's spec: its batches come from `batches` (with `sampling` and
`augmentations`), and the rest from `optimisers`, `schedules` and `objectives`. `fast` swaps a model's layers
for faster equivalents. `sampling` and `schedules` do not import torch.
"""
