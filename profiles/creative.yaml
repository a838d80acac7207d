description: Stories and ideas. A high temperature, with min_p alone to keep out nonsense.
# min_p runs first, so the temperature only evens out tokens that were already plausible.
temperature: 1.2
min_p: 0.08
top_k: 0
top_p: 1
