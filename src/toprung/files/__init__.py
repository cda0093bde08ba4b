"""Text, tables and archives in; safe writes out; size limits."""
