"""Follows the Dockerfile, and runs containers, without a container engine: a folder stands for the file system."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template
from uuid import uuid4

from tests.services import ROOT, Process, environment


class Image:
    def __init__(self, root):
        self.root, self.environment, self.entrypoint, self.user = root, {"PATH": os.defpath}, [], "0"
        subprocess.run([sys.executable, "-m", "venv", root / "base"], check=True)  # The base image's Python.
        (root / "tmp").mkdir()
        text = (ROOT / "deploy" / "Dockerfile").read_text("utf-8").replace("\\\n", " ")
        for instruction, rest in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
            self._follow(instruction, self._moved(rest))

    def _moved(self, text):
        return re.sub(r"(?<![\w/])/(?=(build|opt|etc|tmp)\b)", f"{self.root}/", text)

    def _follow(self, instruction, rest):
        match instruction, rest.split():
            case (("ARG" | "FROM" | "CMD" | "WORKDIR"), _):
                pass
            case "COPY", ["--from=build", source, target]:
                assert source == target
                for left_behind in ("base", "build"):
                    shutil.rmtree(self.root / left_behind)
            case "COPY", [*sources, target]:
                for source in sources:
                    _copy(source, target)
            case "RUN", _:
                path = os.pathsep.join([str(self.root / "base" / "bin"), os.defpath])
                step = rest.replace(" --compile-bytecode", "")  # It takes a minute, and Python does it on demand.
                subprocess.run(step, shell=True, check=True, cwd=self.root, env=environment({"PATH": path}))
            case "ENV", pairs:
                for name, _, value in (pair.partition("=") for pair in pairs):
                    self.environment[name] = Template(value).substitute(self.environment)
            case "USER", [user]:
                self.user = user
            case "ENTRYPOINT", _:
                self.entrypoint = json.loads(rest)
            case _:
                raise NotImplementedError(f"{instruction} {rest}")

    def start(self, pod, objects, fields=None):
        """As a node would. ``objects`` holds each ConfigMap's or Secret's data by name, and ``fields`` the Pod's own.

        All containers share /tmp, so that the kernels are compiled once.
        """
        [container] = pod["containers"]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container["volumeMounts"]:
            if source := volumes[mount["name"]].get("configMap"):
                (folder := Path(self._moved(mount["mountPath"]))).mkdir(parents=True, exist_ok=True)
                for name, text in objects[source["name"]].items():
                    (folder / name).write_text(text, "utf-8")
        own = {k: v for each in container.get("envFrom", ()) for k, v in objects[each["secretRef"]["name"]].items()}
        for each in container.get("env", ()):
            own[each["name"]] = each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
        command = [
            re.sub(
                r"\$(\$|\((\w+)\))", lambda found: own.get(found[2], found[0]) if found[2] else "$", self._moved(word)
            )
            for word in container.get("command", self.entrypoint) + container.get("args", [])
        ]
        return Process(command, self.root / "tmp" / f"{uuid4().hex}.log", self.environment | own, inherit=False)

    def files(self):
        """When each file that would be read-only was last written."""
        paths = (path for path in (self.root / "opt").rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path: path.stat().st_mtime_ns for path in paths}


def _copy(source, target):
    assert f"!{source}" in (ROOT / ".dockerignore").read_text("utf-8").splitlines()
    if (ROOT / source).is_dir():
        shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        Path(os.path.split(target)[0]).mkdir(exist_ok=True)
        shutil.copy(ROOT / source, target)
