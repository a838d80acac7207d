"""Fuzzes the Modelfile reader.

pip install atheris && python fuzz/modelfile.py -max_total_time=300 -timeout=5
"""

from presets import fuzz

SEEDS = [
    "FROM ./m.gguf\nPARAMETER temperature 0.6 # calm\nparameter top_k 20\nPARAMETER num_predict 0",
    '# c\nFROM m\nTEMPLATE """{{ .Prompt }}\n"a" """\nSYSTEM "Be\nbrief."\nMESSAGE user hi\r\n',
    'PARAMETER stop "<a> "\nPARAMETER stop """\n"""\nPARAMETER stop "x" # y\nTEMPERATURE 0\n',
    "PARAMETER mirostat 2\nPARAMETER penalize_newline false\nPARAMETER seed 99999999999\nLICENSE x",
]

if __name__ == "__main__":
    fuzz("ollama", [("Modelfile", seed) for seed in SEEDS])
