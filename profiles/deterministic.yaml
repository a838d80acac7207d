description: Always the likeliest token, for tests and evaluations that must repeat.
temperature: 0
# Reusing a cached prompt changes the batches, and so the last digits of the logits.
cache_prompt: false
