"""A study's Report: its findings, tables and charts, their layout, and the files made of it."""
