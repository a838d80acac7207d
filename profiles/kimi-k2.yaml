description: Kimi K2 Instruct, as Moonshot AI recommends.
# Source: https://github.com/MoonshotAI/Kimi-K2
extends: neutral.yaml
temperature: 0.6
# These are off, so that nothing stays in force from another maker's profile.
top_p: 1
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
