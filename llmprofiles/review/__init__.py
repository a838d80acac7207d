"""Work on whole profiles: linting, comparing, importing and saving them. Nothing here prints."""
