"""Stands in for a container engine: it follows the Dockerfile and Compose file with processes.

Each service gets a loopback address of its own in place of its name, and a folder in place of
each path that an engine would mount. Users, capabilities and isolation are not imitated.
"""

import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

from tests.cluster.harness import TIMEOUT_S, wait_for


def instructions(dockerfile):
    """For each stage, its instructions as (verb, rest)."""
    stages = []
    for line in dockerfile.read_text().replace("\\\n", " ").splitlines():
        verb, _, rest = line.partition(" ")
        if verb == "FROM":
            stages.append([])
        elif verb and not verb.startswith("#"):
            stages[-1].append((verb, rest))
    return stages


class Image:
    """Runs the first stage's COPY and RUN as written, and keeps the last stage's settings."""

    def __init__(self, context: Path, dockerfile: Path, root: Path):
        build, final = instructions(dockerfile)
        self.settings = dict(final)
        _, self._built, installed = self.settings["COPY"].split()
        assert installed == self._built, "A virtual environment cannot be moved."
        self._root, self._source = root, root / "src"
        self._source.mkdir(parents=True)
        ignored = Path(f"{dockerfile}.dockerignore").read_text().split()
        self._ignore = shutil.ignore_patterns(*(Path(pattern).name for pattern in ignored))
        for verb, rest in build:
            if verb == "COPY":
                self._copy(context, *rest.split())
            elif verb == "RUN":
                self._run(rest)
        shutil.rmtree(self._source)

    @property
    def environment(self):
        pairs = (each.partition("=") for each in shlex.split(self._moved(self.settings["ENV"])))
        return {name: Template(value).substitute(PATH=os.defpath) for name, _, value in pairs}

    @property
    def health_check(self):
        return ["CMD", *json.loads(self.settings["HEALTHCHECK"].partition(" CMD ")[2])]

    def command(self, arguments):
        entry_point, default = (json.loads(self.settings[verb]) for verb in ("ENTRYPOINT", "CMD"))
        return [*entry_point, *(arguments or default)]

    def _copy(self, context, *paths):
        *sources, target = paths
        for source in sources:
            if (context / source).is_dir():
                shutil.copytree(context / source, self._source / target, ignore=self._ignore)
            else:
                shutil.copy(context / source, self._source / target)

    def _run(self, command):
        # Compiling every module ahead would take longer than all the rest. To pip, 0 means skip it.
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "PIP_NO_COMPILE": "0"}
        done = subprocess.run(
            self._moved(command), shell=True, cwd=self._source, env=environment, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()[-4_000:]

    def _moved(self, text):
        return text.replace(self._built, f"{self._root}{self._built}")


class Project:
    def __init__(self, model, folder: Path, image: Image):
        """`folder` is where the Compose file would be."""
        self._model, self._folder, self._image = model, folder, image
        self.services = model["services"]
        network = f"127.{random.randrange(1, 255)}.{random.randrange(1, 255)}"
        self.hosts = {name: f"{network}.{n}" for n, name in enumerate(self.services, 1)}
        self.processes = {}

    def up(self):
        healthy = set()
        while len(healthy) < len(self.services):
            wave = [
                name
                for name, service in self.services.items()
                if name not in healthy and healthy.issuperset(service.get("depends_on", ()))
            ]
            assert wave, "The services wait for one another."
            for name in wave:
                self._start(name)
            for name in wave:
                wait_for(lambda name=name: self.is_healthy(name), f"{name} to be healthy")
            healthy.update(wave)

    def stop(self):
        """Dependants first, as `docker compose stop` does. Gives each service's exit code."""
        codes = {}
        for name, process in reversed(self.processes.items()):
            process.terminate()
            codes[name] = process.wait(TIMEOUT_S)
        return codes

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def is_healthy(self, name):
        """The log is read first, since checks in a loop would starve the nodes that they await."""
        log = (self._folder / f"{name}.log").read_text()
        assert self.processes[name].poll() is None, log
        return '"ready"' in log and self.check_health(name) == 0

    def check_health(self, name):
        own = self.services[name].get("healthcheck")
        kind, *command = own["test"] if own else self._image.health_check
        assert kind == "CMD"
        return self.exec(name, *command).returncode

    def exec(self, name, *command, **more):
        environment = self._environment(name) | more
        return subprocess.run(
            command, env=environment, cwd="/", capture_output=True, text=True, timeout=TIMEOUT_S
        )

    def published(self, name):
        """Where the service's published ports lead."""
        ports = self.services[name]["ports"]
        return [f"{self.hosts[name]}:{each.rpartition(':')[2]}" for each in ports]

    def volume(self, name):
        return self._folder / "volumes" / name

    def _start(self, name):
        command = self._image.command(self.services[name].get("command"))
        with (self._folder / f"{name}.log").open("wb") as log:
            self.processes[name] = subprocess.Popen(
                command, env=self._environment(name), cwd="/", stdout=log, stderr=log
            )

    def _environment(self, name):
        service = self.services[name]
        mounts = {self._image.settings["VOLUME"]: self._folder / "anonymous" / name}
        for volume, _, path in (each.partition(":") for each in service.get("volumes", ())):
            mounts[path] = self.volume(volume)
        for secret in service.get("secrets", ()):
            mounts[f"/run/secrets/{secret}"] = self._folder / self._model["secrets"][secret]["file"]
        hosts = self.hosts | {"0.0.0.0": self.hosts[name]}

        def mapped(value):
            if value in mounts:
                return str(mounts[value])
            return re.sub(r"[\w.-]+(?=:[0-9]+\b)", lambda host: hosts[host[0]], value)

        given = self._image.environment | service["environment"]
        return {variable: mapped(value) for variable, value in given.items()}
