"""How hard a set of labelled images is, from its training split alone; and quick probe models."""
