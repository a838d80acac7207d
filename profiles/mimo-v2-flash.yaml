description: MiMo-V2-Flash, as Xiaomi recommends.
# Source: https://github.com/XiaomiMiMo/MiMo-V2-Flash
# For agents and tool calls, it advises a temperature of 0.3.
extends: neutral.yaml
temperature: 0.8
top_p: 0.95
# These are off, so that nothing stays in force from another maker's profile.
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
