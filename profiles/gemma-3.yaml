description: Gemma 3, with the defaults of Google's reference code.
# Source: the defaults in the code of https://github.com/google/gemma_pytorch
temperature: 1
top_p: 0.95
top_k: 64
# The source gives no value for this, so turning it off is our choice.
min_p: 0
