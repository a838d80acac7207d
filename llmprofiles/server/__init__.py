"""The HTTP server: routes, the embedded engine, the gateway and the page."""
