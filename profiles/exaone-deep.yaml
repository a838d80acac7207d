description: EXAONE Deep, as LG AI Research evaluates it.
# Source: https://github.com/LG-AI-EXAONE/EXAONE-Deep
extends: neutral.yaml
temperature: 0.6
top_p: 0.95
# These are off, so that nothing stays in force from another maker's profile.
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
