description: Mistral Small 3.2, as Mistral AI recommends.
# Source: the model card of mistralai/Mistral-Small-3.2-24B-Instruct-2506
temperature: 0.15
# The source gives no value for these, so turning them off is our choice.
top_k: 0
top_p: 1
min_p: 0
