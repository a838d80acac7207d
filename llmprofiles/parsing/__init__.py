"""Readers of text and binary formats. They keep the position of everything that they read."""
