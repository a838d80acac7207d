description: Qwen3-VL Instruct, as the Qwen team evaluates it.
# Source: https://github.com/QwenLM/Qwen3-VL#generation-hyperparameters
extends: neutral.yaml
temperature: 0.7
top_p: 0.8
top_k: 20
presence_penalty: 1.5
# These are off, so that nothing stays in force from another maker's profile.
min_p: 0
repeat_penalty: 1
