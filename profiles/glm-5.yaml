description: GLM-5 and 5.1, with the defaults of Z.ai's API.
# Source: https://docs.bigmodel.cn/cn/guide/start/migrate-to-glm-new
# For 5.1, https://docs.z.ai/guides/overview/migrate-to-glm-new.md gives the same.
extends: neutral.yaml
temperature: 1
top_p: 0.95
# These are off, so that nothing stays in force from another maker's profile.
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
