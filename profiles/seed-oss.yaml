description: Seed-OSS, as ByteDance recommends.
# Source: https://github.com/ByteDance-Seed/seed-oss
extends: neutral.yaml
temperature: 1.1
top_p: 0.95
# These are off, so that nothing stays in force from another maker's profile.
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
