description: QwQ, as the Qwen team recommends.
# Source: https://github.com/QwenLM/QwQ
extends: neutral.yaml
temperature: 0.6
top_p: 0.95
top_k: 40
min_p: 0
# These are off, so that nothing stays in force from another maker's profile.
repeat_penalty: 1
presence_penalty: 0
