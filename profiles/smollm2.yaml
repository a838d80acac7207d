description: SmolLM2, with the values of Hugging Face's example.
# Source: https://huggingface.co/HuggingFaceTB/SmolLM2-360M-Instruct
extends: neutral.yaml
temperature: 0.2
top_p: 0.9
# These are off, so that nothing stays in force from another maker's profile.
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
