"""Runs the rendered chart's containers as processes, changing only addresses, ports, paths and secrets."""

import math
import re
import shutil

from tests.support.images import IS_ROOT, apply_test_numba_settings
from tools.local_cluster.process import HOST, Process, allocate_port, http_get
from tools.local_cluster.servers import Triton


def _parse_core_count(cpu_quantity):
    return math.ceil(int(cpu_quantity[:-1]) / 1000 if cpu_quantity.endswith("m") else int(cpu_quantity))


class Pod:
    def __init__(self, workload, directory, secrets):
        """`workload` is a Deployment or a Job. `secrets` maps each Secret's name to its values by key."""
        self.name = workload["metadata"]["name"].removeprefix("kibitz-")
        spec, self._secrets = workload["spec"]["template"]["spec"], secrets
        self._containers = {container["name"]: container for container in spec["containers"]}
        self._directory, self._user = directory / self.name, spec["securityContext"]["runAsUser"]
        self._container_ports_by_name = {
            port["name"]: port["containerPort"]
            for container in spec["containers"]
            for port in container.get("ports", ())
        }
        self._host_ports = {port: allocate_port() for port in self._container_ports_by_name.values()}
        for volume in spec["volumes"]:
            self._create_volume(volume)

    def _create_volume(self, volume):
        volume_directory = self._directory / volume["name"]
        volume_directory.mkdir(parents=True)
        for item in volume.get("secret", {}).get("items", ()):
            content = self._secrets[volume["secret"]["secretName"]][item["key"]]
            (volume_directory / item["path"]).write_text(content)
        if IS_ROOT and "emptyDir" in volume:
            shutil.chown(volume_directory, self._user)

    def get_host_port(self, name_or_number):
        """Return the port on HOST that replaces a container port."""
        return self._host_ports[self._container_ports_by_name.get(name_or_number, name_or_number)]

    def _translate_to_host(self, text, container, pods):
        """Replace a mount path, Service address or container port in an argument or variable."""
        mounts = {mount["mountPath"]: self._directory / mount["name"] for mount in container["volumeMounts"]}
        text = re.sub(f"(?:^|(?<==))({'|'.join(mounts)})", lambda match: str(mounts[match[0]]), text)
        if match := re.fullmatch(r"dns:///kibitz-(\w+)\.kibitz\.svc\.cluster\.local:(\d+)", text):
            return f"dns:///localhost:{pods[match[1]].get_host_port(int(match[2]))}"
        if (match := re.fullmatch(r"(|.*port=|127.0.0.1:)(\d+)", text)) and int(match[2]) in self._host_ports:
            return f"{match[1]}{self.get_host_port(int(match[2]))}"
        return HOST if text == "0.0.0.0" else text

    def _resolve_variable(self, variable):
        source = variable.get("valueFrom", {})
        if secret_reference := source.get("secretKeyRef"):
            return self._secrets[secret_reference["name"]][secret_reference["key"]]
        if resource_reference := source.get("resourceFieldRef"):
            container = self._containers[resource_reference["containerName"]]
            return str(_parse_core_count(container["resources"]["requests"]["cpu"]))
        return variable["value"]

    def passes_probes(self, *probe_types):
        """Return whether all containers pass `probe_types`, among startup, readiness and liveness."""
        probes = [
            container[f"{probe_type}Probe"]["httpGet"]
            for container in self._containers.values()
            for probe_type in probe_types
        ]
        return all(http_get(self.get_host_port(probe["port"]), probe["path"]) is not None for probe in probes)

    def create_processes(self, images, pods):
        """Return a Process for each container, by name. `images` and `pods` are keyed on their names."""
        return {
            name: self._create_process(container, images, pods)
            for name, container in self._containers.items()
        }

    def _create_process(self, container, images, pods):
        arguments = [self._translate_to_host(argument, container, pods) for argument in container["args"]]
        if container["name"] == "triton":
            return Triton(self._directory, self.get_host_port("grpc"), arguments[1:])
        image = images[container["image"].partition(":")[0]]
        variables = {name: re.sub(".*/tmp", "/tmp", image.env[name]) for name in ("HOME", "NUMBA_CACHE_DIR")}
        variables["TMPDIR"] = "/tmp"
        variables |= {variable["name"]: self._resolve_variable(variable) for variable in container["env"]}
        env = {name: self._translate_to_host(value, container, pods) for name, value in variables.items()}
        for port in container.get("ports", ()):
            env.setdefault(f"KIBITZ_{port['name'].upper()}_PORT", str(self.get_host_port(port["name"])))
        return Process(
            self._directory / f"{container['name']}.log",
            [*image.entrypoint, *arguments],
            lambda: self.passes_probes("startup", "readiness", "liveness"),
            env,
            user=self._user if IS_ROOT else None,
            base_environment=apply_test_numba_settings(image.env),
        )
