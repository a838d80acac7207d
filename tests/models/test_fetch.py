import base64
import resource
import shutil
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, hf_hub_download

from llmprofiles.base.errors import ConfigError, EngineError, Error
from llmprofiles.base.origin import Origin
from llmprofiles.models.fetch import fetch_model
from llmprofiles.models.store import find_model
from llmprofiles.parsing.gguf import read_header
from llmprofiles.settings.model_ref import ModelRef
from tests.engine.conftest import raises_code
from tests.models.builders import checkpoint, write_gguf

FETCH = "import sys; from llmprofiles.models.fetch import fetch_model as f; print(f(sys.argv[1]))"
QUANTS = [
    "mmproj-tiny-Q4_K_M.gguf",
    "mmproj-F16.gguf",
    "imatrix.gguf",
    *(f"t-{kind}-Q4_K_M.gguf" for kind in ("mtp", "eagle3", "dflash", "dspark")),
    "tiny-IQ3_XXS.gguf",
    "tiny-IQ3_XS.gguf",
    "tiny-MTP-UD-IQ2_XXS.gguf",
    "tiny-APEX-Q6_K.gguf",
    "tiny-Q4_K_S.gguf",
    "tiny-IQ4_XS.gguf",
    "tiny-llama.q4_k_m.gguf",
    "tiny-Q6_K.gguf",
    "tiny-Q6_K_L.gguf",
    "tiny-UD-Q2_K_XL.gguf",
    "tiny-BF16.gguf",
    "big/tiny-llama-F16.gguf",
]


@pytest.fixture
def model(tmp_path):
    """Makes the bytes of a GGUF that says which one it is."""

    def make(name="tiny", metadata=None, **options):
        metadata = {"general.name": name} | (metadata or {})
        return write_gguf(tmp_path / "made", metadata, **options).read_bytes()

    return make


@pytest.fixture
def dead_socket():
    """A port of ours that nothing serves."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def name_of(path):
    return read_header(path).metadata["general.name"]


def stored(cache):
    return sorted(p.name for p in cache.rglob("*") if p.is_file() and p.name != ".lock")


def start(name, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", FETCH, name], **pipes, **options)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_path_is_checked_and_used_in_place(cache, tmp_path, model):
    (tmp_path / "a.gguf").write_bytes(model())
    assert fetch_model("a.gguf").samefile(tmp_path / "a.gguf")
    with pytest.raises(ConfigError, match=r"^--model: models/b\.gguf does not exist; check"):
        fetch_model("models/b.gguf", origin=Origin("cli", "--model"))
    assert not cache.exists()


@pytest.mark.parametrize(
    ("suffix", "file"),
    [
        ("", "tiny-llama.q4_k_m.gguf"),
        (":q6_k", "tiny-Q6_K.gguf"),
        (":IQ4_XS", "tiny-IQ4_XS.gguf"),
        (":Q2_K_XL", "tiny-UD-Q2_K_XL.gguf"),
        (":IQ3_XXS", "tiny-IQ3_XXS.gguf"),
        (":UD-IQ2_XXS", "tiny-MTP-UD-IQ2_XXS.gguf"),
        (":apex", "tiny-APEX-Q6_K.gguf"),
        (":F16", "big/tiny-llama-F16.gguf"),
        (":tiny-BF16.gguf", "tiny-BF16.gguf"),
    ],
)
def test_a_quant_picks_its_own_file_and_no_look_alike(hub, model, suffix, file):
    hub.repos["acme/tiny"] = {name: model(name) for name in QUANTS}
    assert name_of(fetch_model("acme/tiny" + suffix)) == file
    assert len(hub.downloads(".gguf")) == 1


def test_a_missing_quant_lists_those_there_are(hub):
    hub.repos["acme/tiny"] = dict.fromkeys(QUANTS, b"")
    there = "BF16, F16, IQ3_XS, IQ3_XXS, IQ4_XS, Q4_K_M, Q4_K_S, Q6_K, Q6_K_L, TINY-APEX-Q6_K, "
    there += "UD-IQ2_XXS, UD-Q2_K_XL$"
    with pytest.raises(ConfigError, match=f"has no Q4_K file.*: {there}"):
        fetch_model("acme/tiny:Q4_K")


def test_a_fetched_model_needs_no_network_under_any_of_its_names(hub, model, capsys):
    hub.repos["acme/tiny"] = {"tiny-Q8_0.gguf": model()}
    assert find_model(ModelRef.of("acme/tiny")) is None
    path = fetch_model("acme/tiny")
    out, err = capsys.readouterr()
    assert (out, err) == ("", "Downloading tiny-Q8_0.gguf from acme/tiny (1 MB)\n")
    hub.requests.clear()
    for name in ("acme/tiny", "Acme/Tiny:q8_0", "hf.co/acme/tiny:latest"):
        assert fetch_model(name) == find_model(ModelRef.of(name)) == path
    assert hub.requests == []


def test_a_name_without_a_quant_takes_the_best_cached_one(hub, model):
    hub.repos["acme/tiny"] = {name: model(name) for name in ("t-Q2_K.gguf", "t-Q8_0.gguf")}
    assert fetch_model("acme/tiny:Q2_K") == fetch_model("acme/tiny")
    assert fetch_model("acme/tiny:Q8_0") == fetch_model("acme/tiny")
    assert len(hub.downloads(".gguf")) == 2


def test_a_name_without_a_quant_keeps_the_file_that_it_downloaded(hub, model):
    hub.repos["acme/tiny"] = {"t-Q8_0.gguf": model()}
    first = fetch_model("acme/tiny")
    hub.repos["acme/tiny"]["t-Q4_K_M.gguf"] = model("newer")
    assert fetch_model("acme/tiny:Q4_K_M") != fetch_model("acme/tiny") == first


def test_a_damaged_file_in_the_cache_is_fetched_again(hub, model):
    hub.repos["acme/tiny"] = {"tiny.gguf": model()}
    fetch_model("acme/tiny").write_bytes(model()[:-1])
    assert fetch_model("acme/tiny").read_bytes() == model()


@pytest.mark.parametrize("name", ["acme/tiny", "{url}/Q8_0/t-00002-of-00002.gguf?download=true"])
def test_every_part_of_a_split_model_is_fetched(hub, model, name):
    parts = {f"Q8_0/t-0000{n}-of-00002.gguf": model(str(n), {"split.count": 2}) for n in (1, 2)}
    hub.repos["acme/tiny"] = parts
    hub.pages = {f"/{file}": content for file, content in parts.items()}
    path = fetch_model(name.format(url=hub.url))
    assert name_of(path) == "1"
    assert name_of(path.with_name("t-00002-of-00002.gguf")) == "2"


def test_safetensors_are_converted_once_and_only_the_gguf_is_kept(hub, cache):
    hub.repos["acme/tiny"] = checkpoint() | {"onnx/model.safetensors": b"", "pytorch.bin": b""}
    assert fetch_model("acme/tiny") == fetch_model("acme/tiny:Q8_0")
    assert len(hub.downloads(".safetensors")) == 1
    assert read_header(fetch_model("acme/tiny:f32")).metadata["general.file_type"] == 0
    assert stored(cache) == ["F32", "Q8_0", "default", "tiny-F32.gguf", "tiny-Q8_0.gguf"]


def test_an_unknown_architecture_is_refused_before_its_weights_are_downloaded(hub, cache):
    hub.repos["acme/tiny"] = checkpoint({"config.json": {"architectures": ["MambaForCausalLM"]}})
    with pytest.raises(ConfigError, match=r"MambaForCausalLM.*OWNER/tiny-GGUF"):
        fetch_model("acme/tiny")
    assert hub.downloads(".safetensors") == stored(cache) == []


@pytest.mark.parametrize(
    ("name", "kind", "code", "message"),
    [
        (
            "acme/typo",
            ConfigError,
            "model_not_found",
            "neither a file here nor a repo on the hub; check the spelling",
        ),
        ("acme/gated", ConfigError, "gated_repo", "gated repo; accept its terms .* HF_TOKEN"),
        ("acme/empty", ConfigError, "repo_has_no_model", "no GGUF model and no safetensors"),
        ("acme/odd", ConfigError, "quant_needed", "none of the usual quants.*IQ1_S, Q2_K"),
        ("acme/part", ConfigError, "missing_part", 'lacks the part "t-00002-of-00002.gguf"'),
        (
            "acme/raw:Q4_K_M",
            ConfigError,
            "no_such_quant",
            "cannot be converted to Q4_K_M.*F16, F32, Q8_0",
        ),
        (
            "acme/down",
            EngineError,
            "download_failed",
            "the hub answered HTTP 500; check the network",
        ),
        ("acme/portal", EngineError, "download_failed", "cannot download acme/portal"),
        ("{url}/missing.gguf", ConfigError, "model_not_found", r"was not found \(HTTP 404"),
        ("{url}/private.gguf", ConfigError, "download_refused", r"was refused \(HTTP 401"),
        ("{url}/busy.gguf", EngineError, "download_failed", "HTTP 503"),
        (
            "{url}/blob/main/a.gguf",
            ConfigError,
            "not_gguf",
            "is an HTML page.*replace /blob/ with /resolve/",
        ),
        ("{url}/cut.gguf", EngineError, "download_failed", "the connection closed after"),
        ("{url}/short.gguf", ConfigError, "model_truncated", r"short\.gguf is truncated"),
        ("{url}/vision.gguf", ConfigError, "not_a_language_model", r"vision projector \(mmproj\)"),
        ("{url}/renamed.gguf", ConfigError, "missing_part", "one part of a split model"),
        ("{url}x/a.gguf", ConfigError, "bad_url", "not a URL that can be downloaded"),
        ("file:///a.gguf", ConfigError, "bad_url", "not a URL that can be downloaded"),
    ],
)
def test_a_failure_names_its_cause_and_stores_nothing(hub, cache, model, name, kind, code, message):
    hub.gated = {"acme/gated"}
    hub.repos = {
        "acme/gated": {"tiny.gguf": model()},
        "acme/empty": {"mmproj.gguf": model(), "../outside.gguf": model()},
        "acme/odd": {"t-Q2_K.gguf": b"", "t-IQ1_S.gguf": b""},
        "acme/part": {"t-00001-of-00002.gguf": b""},
        "acme/raw": {"model.safetensors": b""},
    }
    hub.cut_short = {"/cut.gguf"}
    hub.pages = {
        "/api/models/acme/down/tree/main": 500,
        "/api/models/acme/portal/tree/main": b"<html>Log in to the Wi-Fi</html>",
        "/private.gguf": 401,
        "/busy.gguf": 503,
        "/blob/main/a.gguf": b"\n<!doctype html><title>a.gguf</title>",
        "/cut.gguf": model(),
        "/short.gguf": model()[:-1],
        "/vision.gguf": model(architecture="clip"),
        "/renamed.gguf": model(metadata={"split.count": 3}),
    }
    with raises_code(kind, code) as caught:
        fetch_model(name.format(url=hub.url))
    caught.match(message)
    assert stored(cache) == []


@pytest.mark.parametrize("cause", ["refused", "timed out"])
def test_a_dead_network_is_not_taken_for_a_wrong_name(hub, dead_socket, monkeypatch, cause):
    if cause == "timed out":
        dead_socket.listen()
        monkeypatch.setattr("llmprofiles.models.download.TIMEOUT_SECONDS", 0.1)
    url = f"http://127.0.0.1:{dead_socket.getsockname()[1]}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    for name in ("acme/tiny", f"{url}/a.gguf"):
        with raises_code(EngineError, "download_failed") as caught:
            fetch_model(name)
        caught.match(f"{cause}.*check the network")


def test_offline_mode_is_named_as_the_cause(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with raises_code(EngineError, "hub_offline") as caught:
        fetch_model("acme/tiny")
    caught.match("HF_HUB_OFFLINE is set")


def test_a_url_as_a_browser_shows_it_is_fetched_once(hub, model):
    hub.pages["/my modèle.gguf"] = model()
    assert name_of(fetch_model(f"{hub.url}/my modèle.gguf")) == "tiny"
    assert fetch_model(f"{hub.url}/my modèle.gguf#top") == find_model(
        ModelRef.of(f"{hub.url}/my modèle.gguf")
    )
    assert len(hub.requests) == 1


def test_credentials_reach_the_server_named_and_nothing_else(hub, cache, model, capsys):
    hub.pages = {"/a.gguf": f"{hub.url}/mirror", "/mirror": model(), "/page": b"<html>"}
    base = hub.url.replace("//", "//me:s3cret%21@")
    said = [str(fetch_model(f"{base}/a.gguf?token=s3cret"))]
    sent = [authorization for *_, authorization in hub.requests]
    assert sent == ["Basic " + base64.b64encode(b"me:s3cret!").decode(), None]
    for url in (f"{base}/page?k=s3cret", f"{base}/gone?k=s3cret", base.replace("%21", "/x")):
        with pytest.raises(Error) as caught:
            fetch_model(url)
        said.append(str(caught.value))
    said += [*capsys.readouterr(), *(ref.read_text() for ref in cache.rglob("default"))]
    assert "s3cret" not in "".join(said)


@pytest.mark.parametrize("name", ["acme/tiny", "acme/raw", "{url}/a.gguf"])
def test_too_little_space_is_found_before_the_download(hub, model, monkeypatch, name):
    hub.repos = {"acme/tiny": {"a.gguf": model()}, "acme/raw": checkpoint()}
    hub.pages["/a.gguf"] = model()
    variable = "HF_HOME" if name == "acme/tiny" else "LLMPROF_CACHE"
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=100))
    monkeypatch.setattr("huggingface_hub.file_download._check_disk_space", lambda *args: None)
    with pytest.raises(EngineError, match=f"it needs .* free some space, or set {variable}"):
        fetch_model(name.format(url=hub.url))


@pytest.mark.parametrize("name", ["acme/tiny", "acme/raw:F32", "{url}/a.gguf"])
def test_a_disk_that_fills_up_leaves_no_half_file(hub, cache, model, name):
    big = model(weights=100_000)
    hub.repos = {"acme/tiny": {"a.gguf": big}, "acme/raw": checkpoint()}
    hub.pages["/a.gguf"] = big
    limit = (200_000, 200_000)  # The checkpoint fits, and its conversion does not.
    process = start(
        name.format(url=hub.url),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    last_line = process.communicate()[1].splitlines()[-1]
    assert "EngineError: cannot store" in last_line
    assert "free some space" in last_line
    assert stored(cache) == []


def test_two_processes_at_once_convert_once(hub):
    hub.repos["acme/tiny"] = checkpoint()
    hub.may_finish.clear()
    first = start("acme/tiny")
    wait_until(lambda: hub.downloads(".safetensors"))
    second = start("acme/tiny")
    assert "Waiting for another process" in second.stderr.readline()
    hub.may_finish.set()
    paths = {process.communicate()[0].strip() for process in (first, second)}
    assert paths == {str(find_model(ModelRef.of("acme/tiny")))}
    assert len(hub.downloads(".safetensors")) == 1


def test_a_killed_download_is_never_used_and_is_swept_away(hub, cache, model):
    hub.pages["/a.gguf"] = model()
    url = f"{hub.url}/a.gguf"
    hub.may_finish.clear()
    process = start(url)
    wait_until(lambda: stored(cache))
    process.kill()
    process.communicate()
    assert find_model(ModelRef.of(url)) is None
    hub.may_finish.set()
    assert fetch_model(url).read_bytes() == model()
    assert stored(cache) == ["a.gguf", "default"]


def test_a_gguf_is_shared_with_other_programs_in_both_directions(hub, cache, model):
    hub.repos["Acme/Tiny"] = {name: model(name) for name in ("t-Q2_K.gguf", "sub/t-Q8_0.gguf")}
    theirs = hf_hub_download("Acme/Tiny", "t-Q2_K.gguf")
    hub.requests.clear()
    assert str(fetch_model("acme/tiny")) == str(fetch_model("acme/tiny:Q2_K")) == theirs
    assert hub.requests == []
    ours = fetch_model("Acme/Tiny:Q8_0")
    assert hf_hub_download("Acme/Tiny", "sub/t-Q8_0.gguf", local_files_only=True) == str(ours)
    assert stored(cache) == ["Q8_0"]


def test_a_download_that_breaks_off_goes_on_where_it_was(hub, model):
    content = model(weights=6_000_000)
    hub.repos["acme/tiny"] = {"tiny.gguf": content}
    hub.cut_short = {"tiny.gguf"}
    assert fetch_model("acme/tiny").read_bytes() == content
    assert hub.resumed_at > 0
