description: MiniMax-M2 to M2.7, as MiniMax recommends.
# Source: https://github.com/MiniMax-AI/MiniMax-M2
# The repositories of M2.1, M2.5 and M2.7 give the same.
extends: neutral.yaml
temperature: 1
top_p: 0.95
top_k: 40
# These are off, so that nothing stays in force from another maker's profile.
min_p: 0
repeat_penalty: 1
presence_penalty: 0
