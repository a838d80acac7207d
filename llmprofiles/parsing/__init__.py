"""Readers of text and binary input. They know positions, and nothing of layers above."""
