"""Java, and the Apache jars that the POM beside this file names."""

from __future__ import annotations

import hashlib
import logging
import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from hama_ops.errors import InputError, Unavailable

POM = Path(__file__).with_name("pom.xml")
LOGGING = Path(__file__).with_name("log4j2.properties")

# Hadoop calls a security interface that Java 23 removed.
VERSIONS = range(11, 23)

# HBase reaches into the JDK for direct buffers and name look-ups.
OPENS = (
    *("java.io", "java.nio", "sun.nio.ch", "jdk.internal.ref"),
    *("java.lang", "java.lang.reflect", "java.util", "java.util.concurrent"),
)
EXPORTS = (
    *("java.base/jdk.internal.misc", "java.base/sun.net.dns", "java.base/sun.net.util"),
    "java.security.jgss/sun.security.krb5",
)


def java() -> str:
    """The `java` of JAVA_HOME or of the PATH, if HBase can run on it."""
    home = os.environ.get("JAVA_HOME")
    found = shutil.which("java", path=f"{home}/bin" if home else None)
    if found is None:
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise InputError(f"HBase and ZooKeeper need Java, and none is {where}; install Java 17")
    if (version := _version(found)) not in VERSIONS:
        raise InputError(
            f"HBase does not run on {found} (Java {version or 'of unknown version'}); "
            "install Java 17 and point JAVA_HOME at it"
        )
    return found


def jars_folder() -> Path:
    """Where the jars are, or will be: one copy per user and POM, whatever HAMA_HOME is."""
    return user_cache_path("hama-ops") / f"jars-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"


def jars() -> Path:
    """The folder of jars. Maven fetches them the first time."""
    folder = jars_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            _fetch(folder)
    return folder


def command(main: str, *arguments: str, heap: str, options: tuple[str, ...] = ()) -> list[str]:
    """A command that runs a class, with settings files read from the working folder."""
    return [
        java(),
        f"-Xmx{heap}",
        "-XX:+ExitOnOutOfMemoryError",
        "-Djava.net.preferIPv4Stack=true",
        f"-Dlog4j2.configurationFile={LOGGING.as_uri()}",
        "-Dorg.apache.hbase.thirdparty.io.netty.tryReflectionSetAccessible=true",
        "--add-modules=jdk.unsupported",
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENS),
        *(f"--add-exports={package}=ALL-UNNAMED" for package in EXPORTS),
        *options,
        *("-cp", f".{os.pathsep}{jars()}/*", main, *arguments),
    ]


@cache
def _version(program: str) -> int | None:
    said = subprocess.run([program, "-version"], capture_output=True, text=True).stderr
    found = re.search(r'version "(?:1\.)?(\d+)', said)
    return int(found[1]) if found else None


def _fetch(folder: Path) -> None:
    maven = shutil.which("mvn")
    if maven is None:
        raise InputError("fetching HBase and ZooKeeper needs Maven; install it, so that `mvn` runs")
    logging.getLogger("hama_ops.stack").warning("fetching HBase and ZooKeeper (120 MB), once")
    partial, log = folder.with_suffix(".partial"), folder.with_suffix(".log")
    shutil.rmtree(partial, ignore_errors=True)
    (partial / "jars").mkdir(parents=True)
    shutil.copy(POM, partial)  # Maven writes beside the POM, and the package may be read-only
    goal = ["--batch-mode", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
    with log.open("wb") as output:
        done = subprocess.run([maven, *goal], cwd=partial, stdout=output, stderr=output)
    if done.returncode:
        raise Unavailable(f"Maven could not fetch HBase and ZooKeeper; see {log}")
    (partial / "jars").rename(folder)
    shutil.rmtree(partial)
