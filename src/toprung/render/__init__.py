"""One Report of sentences, tables and charts, rendered to the terminal, to HTML and to files."""
