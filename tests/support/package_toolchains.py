"""Runs the toolchains that build exported packages."""

import os
import re
import shutil
import subprocess
from pathlib import Path

MIN_JDK_VERSION = 25
DEBIAN_MAVEN_REPOSITORY = Path("/usr/share/maven-repo")


def run_command(command, directory, environment=None):
    process = subprocess.run(
        command,
        cwd=directory,
        env=os.environ | (environment or {}),
        capture_output=True,
        encoding="utf-8",
    )
    assert process.returncode == 0, process.stdout[-4000:] + process.stderr[-4000:]
    return process.stdout


def find_jdk():
    """Return TREESMITH_TEST_JAVA_HOME, or else the home of `javac`, if it is recent enough."""
    javac = shutil.which("javac")
    default = javac and Path(javac).resolve().parents[1]
    release = Path(os.environ.get("TREESMITH_TEST_JAVA_HOME") or default or "", "release")
    version = release.is_file() and re.search(r'JAVA_VERSION="(\d+)', release.read_text())
    return release.parent if version and int(version[1]) >= MIN_JDK_VERSION else None


def list_maven_goals():
    """Return the goals that build a jar with Debian's plugins, or None if any is not installed."""
    # Debian's compiler plugin imports this POM without depending on its package, junit5.
    if not (DEBIAN_MAVEN_REPOSITORY / "org/junit/junit-bom").is_dir():
        return None
    goals = []
    for name, goal in {"resources": "resources", "compiler": "compile", "jar": "jar"}.items():
        plugin = f"maven-{name}-plugin"
        jars = DEBIAN_MAVEN_REPOSITORY.glob(f"org/apache/maven/plugins/{plugin}/*/*.jar")
        if not (versions := [tuple(map(int, jar.parent.name.split("."))) for jar in jars]):
            return None
        goals.append(
            f"org.apache.maven.plugins:{plugin}:{'.'.join(map(str, max(versions)))}:{goal}"
        )
    return goals


def build_java_packages(jdk, directory, names):
    """Build the packages in subdirectories `names`, with Maven if it can run offline."""
    goals = list_maven_goals()
    if goals and Path("/usr/bin/mvn").exists():
        modules = "".join(f"<module>{name}</module>" for name in names)
        (directory / "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>tests</groupId>"
            "<artifactId>all</artifactId><version>1</version><packaging>pom</packaging>"
            f"<modules>{modules}</modules></project>"
        )
        options = ["--offline", "--quiet", f"-Dmaven.repo.local={DEBIAN_MAVEN_REPOSITORY}"]
        environment = {"JAVA_HOME": str(jdk), "MAVEN_OPTS": "-XX:TieredStopAtLevel=1"}
        run_command(["/usr/bin/mvn", *options, *goals], directory, environment)
        return [next((directory / name).glob("target/*.jar")) for name in names]
    sources = [path for name in names for path in (directory / name).rglob("*.java")]
    run_command([jdk / "bin/javac", "-Xlint:all", "-Werror", "-d", "classes", *sources], directory)
    resources = [item for name in names for item in ("-C", f"{name}/src/main/resources", ".")]
    run_command([jdk / "bin/jar", "cf", "all.jar", "-C", "classes", ".", *resources], directory)
    return [directory / "all.jar"]
