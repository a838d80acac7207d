description: Llama 4, with the defaults of Meta's examples.
# Source: https://github.com/meta-llama/llama-models/blob/main/models/llama4/scripts/chat_completion.py
extends: neutral.yaml
temperature: 0.6
top_p: 0.9
# These are off, so that nothing stays in force from another maker's profile.
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
