description: Qwen3 with thinking turned off, as the Qwen team recommends.
# Source: the Qwen3 quickstart, https://qwen.readthedocs.io/en/stable/getting_started/quickstart.html
temperature: 0.7
top_p: 0.8
top_k: 20
min_p: 0
