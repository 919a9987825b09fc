"""Every command in the manual is run, on few rows and with a stand-in for each framework."""

import re
import shlex

import pytest

from samefit.cli.options import build_parser
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These build environments, or need a GPU or files of the reader's own. They are only parsed.
ELSEWHERE = re.compile(
    r"compare|bisect|envs|gpu|bayes|biopsy-683|TABLE|RUN|\.json"
    r"|convnet|numpy|examples/(porting|workloads)|--epsilon|==|train\.py"
)


def commands():
    for page in PAGES:
        text = page.read_text(encoding="utf-8").replace("\\\n", "")
        blocks = "".join(re.findall(r"```(?:sh|console)\n(.*?)```", text, re.DOTALL))
        lines = re.findall(r"^(?:\$ |\.venv/bin/)?samefit ([^>#|\n]*)", blocks, re.MULTILINE)
        yield from (
            line.strip()
            for line in [*lines, *re.findall(r"\| `samefit (run .*)` \|$", text, re.MULTILINE)]
        )


@pytest.mark.parametrize("command", dict.fromkeys(commands()))
def test_a_command_in_the_manual(install, samefit_command, command):
    words = shlex.split(re.sub(r"\b(data|examples)/", rf"{ROOT}/\1/", command))
    assert build_parser().parse_args(words).command == words[0]
    if ELSEWHERE.search(command):
        return
    install(jax="toys:TOY", twin="toys:TOY")
    if words[0] in ("run", "sweep"):
        words = re.sub(r"--rows \S+", "", shlex.join(words).replace("torch", "twin")).split()
        words += ["--rows", "400", "--epochs", "1", *["--seeds", "2"] * (words[0] == "sweep")]
    elif words[0] in ("report", "history"):
        samefit_command("run logistic --rows 400 --method mle")
    status, out, err = samefit_command(words)
    assert status == 0, out + err


def test_every_link_leads_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings
                ], (page.name, anchor)
