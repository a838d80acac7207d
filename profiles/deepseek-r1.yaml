description: DeepSeek-R1 and its distils, as DeepSeek recommends.
# Source: https://github.com/deepseek-ai/DeepSeek-R1#usage-recommendations
# Its benchmarks also use a top_p of 0.95, which the advice leaves out.
extends: neutral.yaml
temperature: 0.6
# These are off, so that nothing stays in force from another maker's profile.
top_p: 1
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
