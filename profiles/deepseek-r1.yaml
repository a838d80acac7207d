description: DeepSeek-R1, as DeepSeek recommends.
# Source: the README of https://github.com/deepseek-ai/DeepSeek-R1
temperature: 0.6
# The source gives no value for these, so turning them off is our choice.
top_k: 0
top_p: 1
min_p: 0
