"""The files that container runtimes keep, laid out as they do."""

import json
import secrets
import uuid
from pathlib import Path

PLACES = ("docker", "containerd", "storage", "kubelet_logs", "homes")


def new_id():
    return secrets.token_hex(32)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


class Runtimes:
    """Each method writes one container's files, and returns its cgroup's path and its labels."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.settings = {f"names.{place}": self.directory / place for place in PLACES}
        self.settings["names.homes"] /= "*"
        self.options = [word for key, value in self.settings.items() for word in ("-o", f"{key}={value}")]
        self._stored = {}

    def docker_file(self, full_id, root="docker"):
        return self.directory / root / "containers" / full_id / "config.v2.json"

    def docker(self, name, full_id=None, root="docker"):
        full_id = full_id or new_id()
        config = {"Env": ["PASSWORD=hunter2"], "Image": "nginx:1.27", "Labels": {"maintainer": "someone"}}
        content = {"ID": full_id, "Image": f"sha256:{new_id()}", "Name": f"/{name}", "Config": config}
        write(self.docker_file(full_id, root), content)
        labels = {"container_id": full_id[:12], "container": name, "image": "nginx:1.27"}
        return f"system.slice/docker-{full_id}.scope", labels

    @staticmethod
    def _in_pod(prefix, full_id, **names):
        uid = str(uuid.uuid4())
        pod = f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid.replace('-', '_')}.slice"
        labels = {"container_id": full_id[:12], "pod_uid": uid, "namespace": "shop"} | names
        return f"{pod}/{prefix}-{full_id}.scope", labels

    @staticmethod
    def _kubernetes_labels(name, pod):
        names = {"container.name": name, "pod.name": pod, "pod.namespace": "shop"}
        return {f"io.kubernetes.{key}": value for key, value in names.items()}

    def docker_in_pod(self, name, pod):
        full_id = new_id()
        config = {"Image": "cart:3", "Labels": self._kubernetes_labels(name, pod)}
        write(self.docker_file(full_id), {"Name": f"/k8s_{name}_{pod}_shop_0", "Config": config})
        return self._in_pod("docker", full_id, container=name, image="cart:3", pod=pod)

    def _task(self, namespace, full_id, annotations):
        path = self.directory / "containerd/io.containerd.runtime.v2.task" / namespace / full_id
        write(path / "config.json", {"ociVersion": "1.1.0", "annotations": annotations})

    def containerd(self, name, pod):
        """With no name, it is the pod's pause container."""
        full_id = new_id()
        own = {"container-name": name, "image-name": "cart:3"} if name else {}
        shared = {"container-type": "container" if name else "sandbox", "sandbox-name": pod}
        annotations = own | shared | {"sandbox-namespace": "shop"}
        self._task(
            "k8s.io", full_id, {f"io.kubernetes.cri.{key}": value for key, value in annotations.items()}
        )
        names = {"container": name, "image": "cart:3"} if name else {"container": "POD"}
        return self._in_pod("cri-containerd", full_id, pod=pod, **names)

    def nerdctl(self, name):
        full_id = new_id()
        self._task("default", full_id, {"nerdctl/name": name})
        return f"system.slice/nerdctl-{full_id}.scope", {"container_id": full_id[:12], "container": name}

    def _store(self, path, full_id, name, metadata):
        entry = {"id": full_id, "names": [name], "image": new_id(), "metadata": json.dumps(metadata)}
        self._stored.setdefault(path, []).append(entry)
        write(self.directory / path, self._stored[path])

    def crio(self, name, pod):
        full_id = new_id()
        annotations = self._kubernetes_labels(name, pod) | {"io.kubernetes.cri-o.ImageName": "cart:3"}
        store = Path("storage/overlay-containers")
        write(self.directory / store / full_id / "userdata/config.json", {"annotations": annotations})
        self._store(store / "containers.json", full_id, f"k8s_{name}_{pod}_shop_0", {"metadata-name": name})
        return self._in_pod("crio", full_id, container=name, image="cart:3", pod=pod)

    def podman(self, name, file="containers.json", root="storage"):
        full_id = new_id()
        self._store(Path(root, "overlay-containers", file), full_id, name, {"image-name": "localhost/db:2"})
        labels = {"container_id": full_id[:12], "container": name, "image": "localhost/db:2"}
        return f"machine.slice/libpod-{full_id}.scope/container", labels

    def kubelet(self, name, pod):
        """A runtime that sonde does not know. With no name, only the pod has its directory."""
        full_id = new_id()
        path, labels = self._in_pod("other", full_id, pod=pod, **({"container": name} if name else {}))
        logs = self.directory / "kubelet_logs"
        (logs / "pods" / f"shop_{pod}_{labels['pod_uid']}").mkdir(parents=True)
        if name:
            (logs / "containers").mkdir(exist_ok=True)
            (logs / "containers" / f"{pod}_shop_{name}-{full_id}.log").symlink_to("/nowhere/0.log")
        return path, labels
