"""How hard a set of labelled images is, measured on its training split alone."""
