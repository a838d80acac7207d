description: Mistral Small 3.2, as Mistral AI recommends.
# Source: the model card of mistralai/Mistral-Small-3.2-24B-Instruct-2506
extends: neutral.yaml
temperature: 0.15
# These are off, so that nothing stays in force from another maker's profile.
top_p: 1
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
