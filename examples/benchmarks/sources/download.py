"""Each file is downloaded once, into a folder of the user's cache."""

import subprocess
import tempfile
from pathlib import Path

import pooch

CACHE = pooch.os_cache("pyg_ctxdiff")


def file(url):
    return Path(pooch.retrieve(url, None, path=CACHE))


def archive(url):
    """The folder that a zip file, a wheel or a tar file unpacks to."""
    unpack = pooch.Unzip() if url.endswith((".zip", ".whl")) else pooch.Untar()
    pooch.retrieve(url, None, path=CACHE, processor=unpack)
    return Path(unpack.extract_dir)


def github(repository, path, commit="HEAD"):
    return f"https://raw.githubusercontent.com/{repository}/{commit}/{path}"


def repository(name, commit="HEAD"):
    (folder,) = archive(f"https://github.com/{name}/archive/{commit}.zip").iterdir()
    return folder


def wheel(path):
    return archive(f"https://files.pythonhosted.org/packages/{path}")


def debian(package):
    """The files of a Debian package, which is not installed. It needs apt, but not root."""
    folder = CACHE / package
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            subprocess.run(["apt-get", "download", package], cwd=scratch, check=True)
            (packed,) = Path(scratch).glob("*.deb")
            subprocess.run(["dpkg-deb", "-x", packed, "files"], cwd=scratch, check=True)
            Path(scratch, "files").rename(folder)
    return folder
