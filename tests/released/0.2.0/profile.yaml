version: 1
description: Blocks for a model and for a mode, with limits inside and outside them.
model: acme/Qwen3-8B-GGUF:Q4_K_M
temperature: 0.65
reasoning: on
reasoning_effort: low
reasoning_budget: 256
n_ctx: 512
n_threads: 1
limits:
  n_predict: {max: 128}
when:
  - if: {model: "qwen3*"}
    then:
      top_k: 20
      limits:
        top_k: {min: 1, max: 60}
      when:
        - if: {reasoning: on}
          then: {temperature: 0.6, stop: ["\nUser:"]}
  - if: {not_model: "qwen3*"}
    then: {min_p: 0.1}
