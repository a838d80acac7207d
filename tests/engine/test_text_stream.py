from hypothesis import given
from hypothesis import strategies as st

from llmprofiles.engine.text_stream import TextStream

TEXT = st.text("ab é🦊", max_size=20)


@given(TEXT, st.lists(TEXT.map(lambda text: text[:3]).filter(bool), max_size=3), st.data())
def test_however_bytes_are_split_only_text_before_the_stop_string_is_sent(text, stops, data):
    stream, rest, sent, fed = TextStream(stops), text.encode(), "", b""
    while rest and stream.stop_word is None:
        size = data.draw(st.integers(1, 5))
        sent += stream.feed(rest[:size])
        fed, rest = fed + rest[:size], rest[size:]
    seen = fed.decode(errors="ignore")
    end = min((seen.index(stop) for stop in stops if stop in seen), default=len(text))
    assert sent + stream.finish() == text[:end]
    assert (stream.stop_word is None) == (not any(stop in text for stop in stops))


def test_text_is_held_only_while_it_could_begin_a_stop_string():
    stream = TextStream(["END"])
    assert [stream.feed(piece) for piece in (b"an E", b"N", b"EMY", b"EN")] == [
        "an ",
        "",
        "ENEMY",
        "",
    ]
    assert stream.finish() == "EN"


def test_invalid_bytes_are_marked_and_half_a_character_at_the_end_is_dropped():
    stream = TextStream([])
    assert stream.feed(b"a\xffb\xf0\x9f") + stream.finish() == "a\ufffdb"
