"""Valid settings of every kind, with the texts that break quoting."""

from hypothesis import strategies as st

from llmprofiles.settings import value_types
from llmprofiles.settings.thinking import EFFORTS, MODES
from llmprofiles.settings.value_types import LISTABLE
from tests.fields import SAMPLING

_PIECES = [
    *"\"'\\\n\t\r;#$`{}[]:,-=%&*!|<> é雪\x1b\x85\u2028\U0001f600",
    *['"""', "\\n", "\\\\", "${HOME}", "$(id)", "none", "false", "no", "010", "1e3", "null", "a"],
    *["</s>", "User:", '["x"]', "--temp", "\\x41", "...", "---"],
]
texts = st.lists(st.sampled_from(_PIECES), min_size=1, max_size=4).map("".join)

_GBNF_ESCAPES = str.maketrans({'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r"})
grammars = st.builds(
    lambda text, rest: f'root ::= "{text.translate(_GBNF_ESCAPES)}"{rest}',
    texts,
    st.sampled_from(["", "\n", " tail # it's $5; ok\ntail ::= [a-z]*\n"]),
)
schemas = st.just({}) | st.builds(
    lambda key, value: {"type": "object", "properties": {key: {"enum": [value, 1, 1e-7, None]}}},
    texts,
    texts,
)
_amounts = st.sampled_from([0, 1e-7, 0.05, 0.3, 0.5, 0.95, 1, 1.1, 1.75, 2.5, -0.5, -1])
_counts = st.sampled_from([-1, 0, 1, 2, 20, 64, 1000])
_bias = st.tuples(st.integers(0, 9) | texts, st.just(False) | _amounts)

_BY_KIND = [
    (value_types.NUMBER, _amounts),
    (value_types.INTEGER, _counts),
    (value_types.SEED, st.sampled_from([-1, 0, 7, 2**32 - 2])),
    (value_types.SWITCH, st.booleans()),
    (value_types.STOP, st.lists(texts, max_size=5)),
    (value_types.BREAKERS, st.lists(texts, max_size=3)),
    (
        value_types.ORDER,
        st.lists(st.sampled_from(LISTABLE), unique=True) | st.permutations(LISTABLE),
    ),
    (value_types.BIASES, st.lists(_bias, max_size=3)),
    (value_types.PROMPT, texts | st.lists(st.integers(0, 9), max_size=3)),
    (value_types.GRAMMAR, grammars),
    (value_types.SCHEMA, schemas),
    (value_types.MODE, st.sampled_from(MODES)),
    (value_types.EFFORT, st.sampled_from(EFFORTS)),
]


def _values(spec):
    """Return a strategy for the valid values of one field."""

    def in_range(value):
        if spec.ge is not None and value < spec.ge:
            return False
        if spec.gt is not None and value <= spec.gt:
            return False
        return spec.le is None or value <= spec.le

    values = next(values for kind, values in _BY_KIND if kind is spec.type)
    if spec.numeric:
        return values.filter(in_range)
    return values


_FIELDS = {name: _values(spec) for name, spec in SAMPLING.items()} | {
    "n_ctx": st.sampled_from([0, 512, 8192]),
    "context_shift": st.booleans(),
    "system_prompt": texts,
    "chat_template": texts.map(lambda text: "{{ messages }}" + text),
}


@st.composite
def settings(draw):
    """Draw only a few fields, since with all of them one stage nearly always hides the rest."""
    names = draw(st.lists(st.sampled_from(list(_FIELDS)), unique=True, min_size=3, max_size=14))
    if "grammar" in names and "json_schema" in names:
        names.remove("json_schema")
    return {name: draw(_FIELDS[name]) for name in names}


limits = st.sampled_from(
    [
        {},
        {"n_probs": {"max": 2000, "on_violation": "reject"}, "grammar": "locked"},
        {"seed": {"allowed": [-1, 0, 7, 2**32 - 2]}, "repeat_penalty": {"min": 1e-9, "max": 3}},
    ]
)
