description: SmolLM3, as Hugging Face recommends.
# Source: https://github.com/huggingface/blog/blob/main/smollm3.md
extends: neutral.yaml
temperature: 0.6
top_p: 0.95
# These are off, so that nothing stays in force from another maker's profile.
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
