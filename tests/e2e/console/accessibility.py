"""Checks a page with axe-core, which npm fetches once into the user's cache. `axe/package-lock.json` pins it."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from deadhead.base.binaries import find_binary

PINS = Path(__file__).with_name("axe")


@cache
def axe_source():
    pins_digest = hashlib.sha256((PINS / "package-lock.json").read_bytes()).hexdigest()[:12]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "deadhead", f"axe-core-{pins_digest}")
    folder.mkdir(parents=True, exist_ok=True)
    completion_mark = folder / "complete"
    with (folder / "lock").open("w") as lock_file:
        # Of several test processes, one fetches and the others wait.
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not completion_mark.exists():
            _install_into(folder)
            completion_mark.touch()
    return (folder / "node_modules/axe-core/axe.min.js").read_text()


def _install_into(folder):
    for name in ("package.json", "package-lock.json"):
        shutil.copyfile(PINS / name, folder / name)
    npm = find_binary("npm")
    # An npm that had to be fetched finds its `node` beside itself.
    env = os.environ | {"PATH": f"{npm.parent}{os.pathsep}{os.environ['PATH']}"}
    command = [npm, "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--cache=npm-cache"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"npm could not fetch axe-core: {done.stderr}"


def serious_findings(page):
    """Return a line for each serious or critical finding on the page as it stands."""
    # The browser's debugger runs this, so the page's content security policy stays in force.
    page.evaluate(axe_source() + ";0")
    violations = page.evaluate("axe.run({resultTypes: ['violations']}).then((results) => results.violations)")
    return [
        f"{violation['id']}: {node['html'][:200]}"
        for violation in violations
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]


def assert_usable(page):
    """Require that the page has no serious finding, and needs no sideways scrolling."""
    assert serious_findings(page) == [], page.url
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
