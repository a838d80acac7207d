"""Other people's servers: the one HTTP client, and the planning of a request to one of them."""
