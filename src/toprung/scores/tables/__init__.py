"""Tables of results: which column is which, and the scores in them."""
