description: Gemma 4, with the defaults of Google's AI Edge Gallery.
# Source: https://github.com/google-ai-edge/gallery/blob/main/model_allowlists/1_0_17.json
# It lists E2B and E4B. Using their values for the larger sizes is our choice.
extends: neutral.yaml
temperature: 1
top_p: 0.95
top_k: 64
# These are off, so that nothing stays in force from another maker's profile.
min_p: 0
repeat_penalty: 1
presence_penalty: 0
