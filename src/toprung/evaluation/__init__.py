"""The answer of `toprung saturation`, as sentences, tables and charts."""
