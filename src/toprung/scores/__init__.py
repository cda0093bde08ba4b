"""Readers of results. Any input becomes a Leaderboard (a score a model) or Responses (a score an item).

`read.read` is the way in. A reader in `readers` parses each file, `tables` finds the scores in a table,
`merge` joins the files of one benchmark, and `clean` deals with missing scores and repeated names.
"""
