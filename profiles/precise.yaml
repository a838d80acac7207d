description: Answers, summaries and extraction, where the likeliest wording is the best.
temperature: 0.3
top_k: 20
top_p: 0.9
min_p: 0.1
