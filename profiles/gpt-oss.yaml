description: gpt-oss, as OpenAI recommends.
# Source: the README of https://github.com/openai/gpt-oss
temperature: 1
top_p: 1
# The source gives no value for these, so turning them off is our choice.
top_k: 0
min_p: 0
