"""`samefit envs`"""

import json
from dataclasses import asdict

from samefit.commands.terminal import plain_table, show
from samefit.comparison import environments
from samefit.errors import ExitStatus, require_known
from samefit.units import format_bytes


def main(*, remove: list[str], as_json: bool) -> int:
    if remove:
        _remove(remove)
    cached = environments.cached()
    if as_json:
        listed = [asdict(it) | {"last_used": it.last_used.isoformat()} for it in cached]
        print(json.dumps({"folder": str(environments.folder()), "environments": listed}))
    elif cached:
        table = plain_table("name", "requirements", "last used", "size")
        for it in cached:
            used, size = f"{it.last_used:%Y-%m-%d}", format_bytes(it.size_bytes)
            table.add_row(it.name, it.requirements or "(unfinished, and never used)", used, size)
        show(table, f"In {environments.folder()}; `samefit envs --remove NAME` or `all` removes.")
    else:
        show("No environment is cached.")
    return ExitStatus.OK


def _remove(names: list[str]) -> None:
    known = [path.name for path in environments.folder().glob("*/")]
    for name in names:
        require_known("environment", name, [*known, "all"])
    for name in known if "all" in names else dict.fromkeys(names):
        environments.remove(name)
        show(f"Removed {name}", stderr=True)
