"""This folder says what a field is: the configs, their table, value types, and the chain."""
