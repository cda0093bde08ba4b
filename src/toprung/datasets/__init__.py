"""Labelled images from any source, as an ImageSet.

`locate.open_dataset` is the way in: a reader lists the source's images, `decode` decodes them, `arrange`
assigns classes and splits, and `cache` keeps the result.
"""
