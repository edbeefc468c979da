"""Builds the node's images with buildah, and keeps each as an archive in the cache until what it is made of changes.

The node reaches no registry, so Debian's Python stands in for `python:3.11-slim`, and conda-forge's Redis for
`redis:8`. Deadhead's own image is built by the command in docs/guides/install.md.
"""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.docs import BUILD_THE_IMAGE, CHECKOUT, commands_under
from tests.node import downloads
from tests.node.downloads import CACHE, digest, making

REGISTRY = "registry.example.com"
EARLIER_REGISTRY = "earlier.example.com"
"""Where the image of release 0.2 is said to come from, since its tag may be that of this version."""
BASE = "localhost/base:1"
"""An image with a shell and Python, in which the tests' own pods run too."""
PAUSE = "localhost/pause:1"
_LOGIN = f"{REGISTRY}/cluster-login:1.0"
"""The image with an exec plugin, as the docs' example names it."""
_REDIS = "docker.io/library/redis:8"

_ARCHIVES = CACHE / "images"
_BUILDAH_ENV = {"BUILDAH_ISOLATION": "chroot", "STORAGE_DRIVER": "overlay", "TMPDIR": "/var/tmp"}
_BASE_RECIPE = """
FROM scratch
COPY . /
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
RUN echo root:x:0:0::/root:/bin/sh > /etc/passwd && echo root:x:0: > /etc/group
"""
_PAUSE_RECIPE = f"""
FROM {BASE}
ENTRYPOINT ["sh", "-c", "trap exit TERM; sleep infinity & wait"]
"""
_LOGIN_RECIPE = f"""
FROM {BASE}
COPY --chmod=755 cluster-login /usr/local/bin/
"""
_REDIS_RECIPE = f"""
FROM {BASE}
COPY bin/redis-server bin/redis-cli /usr/local/bin/
COPY lib /usr/local/lib
"""


def archives():
    """Return the archive of each image that the tests run. Build those that the cache lacks, and drop all others."""
    Path("/var/tmp").mkdir(exist_ok=True)
    Path("/etc/containers").mkdir()
    Path("/etc/containers/policy.json").write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))

    base_files = downloads.base_image_files()
    base = _from_recipe(BASE, _BASE_RECIPE, base_files)
    _buildah("pull", f"docker-archive:{base}")
    redis_files = Path(shutil.which("redis-server")).parents[1]
    here = Path(__file__).parent
    wanted = [
        base,
        _from_recipe(PAUSE, _PAUSE_RECIPE, base_files, base),
        _from_recipe(_LOGIN, _LOGIN_RECIPE, here, base, (here / "cluster-login").read_text()),
        _from_recipe(_REDIS, _REDIS_RECIPE, redis_files, base),
        _deadhead(CHECKOUT, REGISTRY, base),
        _deadhead(downloads.earlier_release(), EARLIER_REGISTRY, base),
    ]
    for outdated in set(_ARCHIVES.glob("*.tar")) - set(wanted):
        outdated.unlink()
    return wanted


def _from_recipe(name, recipe, context, *made_of):
    archive = _ARCHIVES / f"{digest(name, recipe, context, made_of)}.tar"
    if not archive.exists():
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(recipe)
            file.flush()
            _buildah("build", f"--file={file.name}", f"--tag={name}", context)
        _save(name, archive)
    return archive


def _deadhead(source, registry, base):
    """Build the image of a source folder by the command in its own docs."""
    documented = BUILD_THE_IMAGE if source == CHECKOUT else commands_under("Deploying", source=source)
    command = documented.replace("REGISTRY", registry)
    [name] = [word for word in command.split() if word.startswith(registry)]
    archive = _ARCHIVES / f"{digest(command, base, *_contents(source))}.tar"
    if not archive.exists():
        flags = f"--build-arg=BASE={BASE} --volume={downloads.wheels(source)}:/wheels:ro"
        script = command.replace("docker build", f"buildah build {flags}")
        subprocess.run(["sh", "-ec", script], cwd=source, env=os.environ | _BUILDAH_ENV, check=True)
        _save(name, archive)
    return archive


def _contents(source):
    """Return the name and the content of each file that goes into Deadhead's image."""
    files = [source / name for name in ("compose/Dockerfile", ".dockerignore", "pyproject.toml", "constraints.txt")]
    for package in ("deadhead", "producers", "workers"):
        files += sorted(path for path in (source / package).rglob("*") if path.is_file() and path.suffix != ".pyc")
    return [(path.relative_to(source), path.read_bytes()) for path in files]


def _save(name, archive):
    with making(archive) as unfinished:
        _buildah("push", name, f"docker-archive:{unfinished}:{name}")


def _buildah(*arguments):
    subprocess.run(["buildah", *arguments], env=os.environ | _BUILDAH_ENV, check=True)
