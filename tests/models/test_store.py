import pytest

from llmprofiles.models.store import cache_folder, find_model
from llmprofiles.settings.model_ref import ModelRef, without_secrets


@pytest.mark.parametrize(
    ("name", "remote"),
    [
        ("acme/tiny-1.5B", True),
        ("acme/tiny-GGUF:Q4_K_M", True),
        ("hf.co/acme/tiny", True),
        ("HTTPS://example.com/a.gguf", True),
        ("tiny", False),
        ("models/tiny.GGUF", False),
        ("./acme/tiny", False),
        ("~/tiny", False),
        ("/srv/tiny", False),
        ("a/b/c", False),
        ("C:/tiny.gguf", False),
        ("acme/..", False),
        ("a\0b", False),
    ],
)
def test_a_name_is_a_path_a_repo_or_a_url(cache, name, remote):
    assert ModelRef.of(name).is_remote is remote
    assert find_model(ModelRef.of(name)) is None
    assert not cache.exists()


def test_a_file_that_exists_wins_over_a_repo_of_that_name(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "models").mkdir()
    (tmp_path / "models/tiny").touch()
    assert not ModelRef.of("models/tiny").is_remote
    assert find_model(ModelRef.of("models/tiny")).samefile(find_model(ModelRef.of("~/models/tiny")))


def test_the_cache_is_the_users_unless_a_variable_moves_it(cache, monkeypatch):
    assert cache_folder() == cache
    monkeypatch.setenv("LLMPROF_CACHE", "")
    assert "llmprofiles" in cache_folder().parts


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("https://me:pw@example.com:8443/a.gguf", "https://example.com:8443/a.gguf"),
        ("https://me:p@w@example.com/a.gguf", "https://example.com/a.gguf"),
        ("https://me:p/w#@example.com/a.gguf", "https://example.com/a.gguf"),
        ("https://example.com/a.gguf?user=a@b&signature=pw", "https://example.com/a.gguf"),
        ("https://example.com/@acme/a.gguf", "https://example.com/@acme/a.gguf"),
        ("http://[::1]:80/@acme/a.gguf", "http://[::1]:80/@acme/a.gguf"),
        ("what?/me@home.gguf", "what?/me@home.gguf"),
    ],
)
def test_a_url_is_shown_without_its_secrets(name, shown):
    assert without_secrets(name) == shown


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("hf.co/acme/Foo-GGUF:Q4_K_M", "hf.co/acme/Foo-GGUF:Q4_K_M"),
        ("registry.example.com/acme/foo:8b", "registry.example.com/acme/foo:8b"),
        ("/srv/models/foo", "foo"),
        ("secret/sub/tiny", "tiny"),
        ("models/foo.gguf", "foo.gguf"),
        ("C:\\models\\foo", "foo"),
        ("https://me:pw@example.com/private/foo.gguf?key=1", "foo.gguf"),
    ],
)
def test_clients_see_a_name_whole_but_no_folder_or_host(name, short):
    assert ModelRef.of(name).short == short
