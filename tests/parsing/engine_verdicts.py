"""Prints whether llama.cpp loads and applies each grammar. Run as a process, since it may abort."""

import ctypes
import json
import resource
import sys

import llama_cpp


def main(model_path):
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    params = llama_cpp.llama_model_default_params()
    params.vocab_only = True
    model = llama_cpp.llama_model_load_from_file(model_path.encode(), params)
    vocab = llama_cpp.llama_model_get_vocab(model)
    size = llama_cpp.llama_vocab_n_tokens(vocab)
    tokens = (llama_cpp.llama_token_data * size)(*[(n, 0, 0) for n in range(size)])
    candidates = llama_cpp.llama_token_data_array(tokens, size, -1, False)
    for grammar in json.load(sys.stdin):
        sampler = llama_cpp.llama_sampler_init_grammar(vocab, grammar.encode(), b"root")
        if sampler:
            llama_cpp.llama_sampler_apply(sampler, ctypes.byref(candidates))
            llama_cpp.llama_sampler_free(sampler)
        print(json.dumps(bool(sampler)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
