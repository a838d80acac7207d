description: Gemma 3, with the defaults of Google's reference code.
# Source: https://github.com/google/gemma_pytorch/blob/main/gemma/gemma3_model.py
extends: neutral.yaml
temperature: 1
top_p: 0.95
top_k: 64
# These are off, so that nothing stays in force from another maker's profile.
min_p: 0
repeat_penalty: 1
presence_penalty: 0
