"""The audit finds out from outside which settings a server honours.

Start with `run.py`, which shows the whole course of an audit.
"""
