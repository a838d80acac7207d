"""This folder reads the operator's layers, and writes profiles and variables."""
