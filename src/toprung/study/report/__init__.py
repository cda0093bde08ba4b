"""A study's findings, tables, charts and progress."""
