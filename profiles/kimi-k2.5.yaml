description: Kimi K2.5, by thinking mode, as Moonshot AI recommends.
# Source: https://github.com/MoonshotAI/Kimi-K2.5
extends: neutral.yaml
temperature: 1
top_p: 0.95
# These are off, so that nothing stays in force from another maker's profile.
top_k: 0
min_p: 0
repeat_penalty: 1
presence_penalty: 0
when:
  - if: {reasoning: off}
    then: {temperature: 0.6}
