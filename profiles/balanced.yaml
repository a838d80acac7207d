description: Everyday chat and writing, a little steadier than the built-in defaults.
temperature: 0.7
top_k: 40
top_p: 0.95
min_p: 0.05
