description: gpt-oss, as OpenAI recommends.
# Source: https://github.com/openai/gpt-oss
extends: neutral.yaml
temperature: 1
top_p: 1
# These are off, so that nothing stays in force from another maker's profile.
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
