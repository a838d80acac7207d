"""This folder merges layers within their limits into one result. No I/O happens here."""
