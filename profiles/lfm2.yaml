description: LFM2's text models, as Liquid AI recommends.
# Source: https://github.com/Liquid4All/docs/blob/main/lfm/getting-started/text-generation-and-prompting.md
extends: neutral.yaml
temperature: 0.3
min_p: 0.15
repeat_penalty: 1.05
# These are off, so that nothing stays in force from another maker's profile.
top_p: 1
top_k: 0
presence_penalty: 0
