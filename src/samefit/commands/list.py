"""`samefit list`"""

import json

from samefit import registry
from samefit.cell import DEFAULT_STUDIES
from samefit.commands.terminal import plain_table, show
from samefit.errors import ExitStatus


def main(*, as_json: bool) -> int:
    studies = {name: registry.load_study(name) for name in registry.study_names()}
    implementations = {
        name: registry.load_implementation(name) for name in registry.implementation_names()
    }
    if as_json:
        document = {
            "studies": {
                name: study.describe(seed=study.seed, rows=study.rows)
                for name, study in studies.items()
            },
            "implementations": {
                name: {"installed": not registry.not_installed(name, implementation)}
                | {
                    key: getattr(implementation, key)
                    for key in (
                        "summary",
                        "methods",
                        "modes",
                        "devices",
                        "dtypes",
                        "runs_by_default",
                    )
                }
                for name, implementation in implementations.items()
            },
        }
        print(json.dumps(document))
        return ExitStatus.OK

    study_table = plain_table("study", "default", "hypothesis")
    for name, study in studies.items():
        study_table.add_row(name, "yes" if name in DEFAULT_STUDIES else "", study.summary)
    implementation_table = plain_table(
        "implementation", "default", "installed", "methods", "built from"
    )
    for name, implementation in implementations.items():
        installed = "no" if registry.not_installed(name, implementation) else "yes"
        default = "yes" if implementation.runs_by_default else ""
        methods = ", ".join(implementation.methods)
        implementation_table.add_row(name, default, installed, methods, implementation.summary)
    show(study_table, "", implementation_table)
    return ExitStatus.OK
