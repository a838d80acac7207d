description: Source code. A low temperature and no penalties, since code must repeat its names.
temperature: 0.2
top_p: 0.95
min_p: 0.05
repeat_penalty: 1
presence_penalty: 0
frequency_penalty: 0
dry_multiplier: 0
