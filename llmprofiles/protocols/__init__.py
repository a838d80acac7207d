"""The wire APIs. Each has one file, which maps its JSON to typed messages and events, and back."""
