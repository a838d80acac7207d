description: Qwen3-Thinking-2507, as the Qwen team recommends.
# Source: https://github.com/QwenLM/Qwen3/blob/main/docs/source/getting_started/quickstart.md
# The model always thinks, so the values do not follow the mode.
extends: neutral.yaml
temperature: 0.6
top_p: 0.95
top_k: 20
min_p: 0
# These are off, so that nothing stays in force from another maker's profile.
repeat_penalty: 1
presence_penalty: 0
