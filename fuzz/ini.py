"""Fuzzes the reader of llama-server's preset INI.

pip install atheris && python fuzz/ini.py -max_total_time=300 -timeout=5
"""

from presets import fuzz

SEEDS = [
    "version = 1\n[*]\nc = 512 ; shared\ntemp = 0.2\n\n[a/b:Q4]\ntop-k = 20\njinja = on\ntemp=1\n",
    "[a]\r\nsamplers = top_k;min_p\r\nsampler-seq = kmt\r\nno-context-shift = false\r\n[a]\r\n",
    '[x] # c\nlogit-bias = 5-inf\nreverse-prompt = \\n\\x41\ngrammar = root ::= "a"\nm = a.gguf',
    'LLAMA_ARG_TOP_P = "0.5"\njson-schema = {}\ndry-sequence-breaker = none\nescape = false\ns =',
]

if __name__ == "__main__":
    fuzz("llama-server", [("models.ini", seed) for seed in SEEDS])
