"""Other engines have these stages and settings. A name that is also ours is read as ours."""

from typing import Any

from llmprofiles.settings.scalars import Bare, is_blank, json_scalar, words

FOREIGN_STAGES = words("""
    dynamic_temperature encoder_repetition_penalty epsilon_cutoff eta_cutoff infill no_repeat_ngram
    quadratic quadratic_sampling smoothing top_a
""")

_OFF_IF_BLANK = words("""
    allowed_token_ids bad_words bad_words_ids banned_strings banned_tokens custom_token_bans
    guided_choice guided_grammar guided_json guided_regex negative_prompt stop_token_ids
    structured_outputs
""")
_OFF_AT_0 = words("""
    diversity_penalty early_stopping epsilon_cutoff eta_cutoff min_length min_new_tokens min_tokens
    no_repeat_ngram_size penalty_alpha rep_pen_decay rep_pen_slope skew smoothing_factor top_a
    use_beam_search
""")
_OFF_AT_1 = words("""
    best_of do_sample encoder_rep_pen encoder_repetition_penalty guidance_scale length_penalty
    num_beams rep_pen_slope smoothing_curve
""")
FOREIGN_SAMPLERS = _OFF_IF_BLANK | _OFF_AT_0 | _OFF_AT_1
"""Only other engines have these samplers. A switch counts as 0 or 1."""

FOREIGN_SPELLINGS = {
    "ban_eos_token": "ignore_eos",
    "dynamic_temperature": "dynatemp_range",
    "freq_pen": "frequency_penalty",
    "grammar_string": "grammar",
    "max_output_tokens": "n_predict",
    "nsigma": "top_n_sigma",
    "presence_pen": "presence_penalty",
    "random_seed": "seed",
    "rep_pen": "repeat_penalty",
    "rep_pen_range": "repeat_last_n",
    "repetition_penalty_range": "repeat_last_n",
    "sampler_order": "samplers",
    "sampler_priority": "samplers",
    "stop_sequence": "stop",
    "stop_sequences": "stop",
    "stopping_strings": "stop",
    "temperature_last": "samplers",
}
"""Other engines have these names for our fields. They are no aliases, as many differ in meaning."""

OTHER_SERVERS_SPELLINGS = {
    **FOREIGN_SPELLINGS,
    "budget_tokens": "reasoning_budget",
    "effort": "reasoning_effort",
    "format": "json_schema",
    "guided_grammar": "grammar",
    "guided_json": "json_schema",
    "logprobs": "n_probs",
    "max_gen_len": "n_predict",
    "max_length": "n_predict",
    "max_token_count": "n_predict",
    "max_tokens_to_sample": "n_predict",
    "response_format": "json_schema",
    "top_logprobs": "n_probs",
}
"""These are all the keys, besides ours, by which some server lets a request set a field."""

NESTS = ("options", "extra_body", "sampling_params", "generation_config", "generation_settings")
"""Other servers take settings under these keys. The resolver never looks inside them."""


def foreign_is_off(name: str, value: Any) -> bool:
    """Tell whether `value` leaves the foreign sampler `name` doing nothing."""
    if is_blank(value):
        return True
    if isinstance(value, str):
        value = json_scalar(Bare(value))
    return (value == 0 and name in _OFF_AT_0) or (value == 1 and name in _OFF_AT_1)
