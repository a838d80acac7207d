description: Qwen3, by thinking mode, as the Qwen team recommends.
# Source: https://github.com/QwenLM/Qwen3/blob/main/docs/source/getting_started/quickstart.md
# It advises against a temperature of 0 while the model thinks.
extends: neutral.yaml
temperature: 0.6
top_p: 0.95
top_k: 20
min_p: 0
# These are off, so that nothing stays in force from another maker's profile.
repeat_penalty: 1
presence_penalty: 0
when:
  - if: {reasoning: off}
    then: {temperature: 0.7, top_p: 0.8}
