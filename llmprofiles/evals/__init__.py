"""A file of cases, run over one config or several, on the embedded engine or a server."""
