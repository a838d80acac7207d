description: Nemotron 3 Nano 30B, as NVIDIA recommends for reasoning.
# Source: https://github.com/NVIDIA-NeMo/Nemotron/blob/main/skills/nemotron-nano3/model-card.md
# For tool calls, it advises a temperature of 0.6 and a top_p of 0.95.
extends: neutral.yaml
temperature: 1
top_p: 1
# These are off, so that nothing stays in force from another maker's profile.
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
