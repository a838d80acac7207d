description: Qwen3 in thinking mode, as the Qwen team recommends.
# Source: the Qwen3 quickstart, https://qwen.readthedocs.io/en/stable/getting_started/quickstart.html
# It advises against a temperature of 0 in this mode.
temperature: 0.6
top_p: 0.95
top_k: 20
min_p: 0
