"""Whether `llmprof audit` tells the truth about real servers.

python benchmarks/audit.py [rows] [gateway] [trials] [noise]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from _report import finish, verdict

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # For the tests' servers.

from llmprofiles.audit.first_token import ERROR_RATE
from llmprofiles.audit.run import audit
from llmprofiles.cli.audit_view import print_report
from llmprofiles.models.fetch import fetch_model
from llmprofiles.upstream.client import BlockingClient
from tests.audit import real_servers as real
from tests.audit.toy_server import Toy
from tests.conftest import TEST_MODEL
from tests.server.servers import serve

TRIALS = 20


def rows(urls):
    for kind, url in urls.items():
        print(f"What {kind} honours")
        report = audit(BlockingClient(url))
        print_report(report, None, all_evidence=False)
        found = report.to_dict()
        for route in (route for server, route in real.IGNORES if server == kind):
            wrong = real.off_the_row(kind, route, found["routes"][route])
            right = f"{len(real.MEASURED) - len(wrong)} of {len(real.MEASURED)} verdicts"
            verdict(f"{kind}, {route}", f"{right} {wrong or ''}", not wrong, "as it is known")
        false = {c.route for c in report.claims if c.field == "temperature" and c.holds is False}
        known = {"chat", "responses"} if kind == "ollama" else set()
        figure = " and ".join(sorted(false)) or "no route"
        verdict("its stated temperature is false on", figure, false == known, "as it is known")


def gateway(urls):
    print("Behind llmprof serve")
    for kind, url in urls.items():
        with serve("--upstream", url, "--upstream-kind", kind) as server:
            report = audit(BlockingClient(server.url)).to_dict()
        for route, findings in report["routes"].items():
            counts = Counter(finding["verdict"] for finding in findings.values())
            silent = real.unreported(findings)
            false = [c for c in report["claims"] if c["route"] == route and c["holds"] is False]
            figure = ", ".join(f"{n} {name}" for name, n in counts.items())
            figure += f" {silent + false or ''}"
            verdict(f"{kind}, {route}", figure, not silent + false, "none ignored in silence")


def trials(urls):
    print("Behind a proxy that drops a random set of keys")
    counts, wrong, replies = Counter(), 0, {}
    for seed in range(TRIALS):
        dropped = real.random_names(seed)
        with real.dropping(dropped, urls["llama.cpp"], replies) as url:
            findings = audit(BlockingClient(url), ["chat"]).to_dict()["routes"]["chat"]
        found, mistakes = real.verdicts(findings), real.mistakes(dropped, findings)
        counts.update(found[name] for name in real.KEY_OF)
        wrong += len(mistakes)
        open_ = sum(found[name] == "inconclusive" for name in real.KEY_OF)
        verdict(f"seed {seed}", f"{len(dropped)} dropped, {open_} inconclusive {mistakes or ''}")
    figure = f"{wrong} of " + ", ".join(f"{n} {name}" for name, n in counts.items())
    verdict("requests that reached the server", str(len(replies)))
    verdict("false verdicts", figure, not wrong, "none")


def noise(urls):
    print("The same on a toy model, with noise in its logits")
    for level in (0.01, 0.02, 0.05, 0.1, 0.3):
        decided = wrong = 0
        for seed in range(2 * TRIALS):
            dropped = real.random_names(seed)
            with Toy(dropped, noise=level, seed=seed).running() as url:
                findings = audit(BlockingClient(url), ["chat"]).to_dict()["routes"]["chat"]
            decided += sum(real.verdicts(findings)[n] != "inconclusive" for n in real.KEY_OF)
            wrong += len(real.mistakes(dropped, findings))
        figure = f"{wrong} false of {decided} decided, of {2 * TRIALS * len(real.KEY_OF)}"
        verdict(f"deviation {level}", figure, wrong <= ERROR_RATE * decided, "at most 1%")


def main():
    model, parts = fetch_model(TEST_MODEL), (rows, gateway, trials, noise)
    with (
        tempfile.TemporaryDirectory() as folder,
        real.real_llama(model) as llama,
        real.real_ollama(model, Path(folder)) as ollama,
    ):
        for part in parts:
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part({"llama.cpp": llama, "ollama": ollama})
    finish()


if __name__ == "__main__":
    main()
