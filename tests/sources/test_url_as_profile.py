"""A server's URL may stand for a profile. tests/audit/test_real_servers.py tries real servers."""

from tests.audit.local_server import answering


def test_a_routers_dummy_is_not_taken_for_settings(llmprof, resolved):
    def router(path, body, headers):
        props = {"default_generation_settings": {"params": {"top_k": 3}}}
        if path != "/props?model=a":
            props["role"] = "router"
        return 200, props

    with answering(router) as url:
        assert "end the URL in ?model=NAME" in llmprof("import", url).stderr
        assert resolved("--profile", f"{url}/props?model=a")["sampling"]["top_k"] == 3


def test_a_file_cannot_make_us_contact_a_server(llmprof, write):
    paths = []

    def record(path, body, headers):
        paths.append(path)
        return 404, {}

    with answering(record) as url:
        write("shared.yaml", f"extends: {url}\n")
        result = llmprof("resolve", "--profile", "shared.yaml")
    assert result.exit_code == 2
    assert paths == []
    assert "llmprof import URL -o FILE" in result.stderr
