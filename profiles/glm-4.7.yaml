description: GLM-4.7, with the defaults of Z.ai's API.
# Source: https://docs.z.ai/guides/overview/migrate-to-glm-new
# The page follows the newest release. These are from its text for GLM-4.7.
extends: neutral.yaml
temperature: 1
top_p: 0.95
# These are off, so that nothing stays in force from another maker's profile.
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
