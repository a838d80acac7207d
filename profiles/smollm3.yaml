description: SmolLM3, as Hugging Face recommends.
# Source: the model card of HuggingFaceTB/SmolLM3-3B
temperature: 0.6
top_p: 0.95
# The source gives no value for these, so turning them off is our choice.
top_k: 0
min_p: 0
