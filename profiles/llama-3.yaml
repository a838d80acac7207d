description: Llama 3, with the defaults of Meta's examples.
# Source: the defaults in the examples of https://github.com/meta-llama/llama-models
temperature: 0.6
top_p: 0.9
# The source gives no value for these, so turning them off is our choice.
top_k: 0
min_p: 0
