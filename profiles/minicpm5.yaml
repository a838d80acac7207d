description: MiniCPM5, by thinking mode, as OpenBMB recommends.
# Source: https://github.com/OpenBMB/MiniCPM
extends: neutral.yaml
temperature: 0.9
top_p: 0.95
# These are off, so that nothing stays in force from another maker's profile.
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
when:
  - if: {reasoning: off}
    then: {temperature: 0.7}
