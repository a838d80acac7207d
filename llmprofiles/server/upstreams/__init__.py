"""Other servers behind ours: what each can express, and how to talk to it."""
