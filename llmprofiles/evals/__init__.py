"""Runs prompts under one config or several, judges the answers, and compares the configs."""
