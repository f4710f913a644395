"""A Ray cluster that can reach nothing outside itself.

Ray asks public and cloud metadata addresses about the machine that it runs on. So a test hands a
function to `in_ray_lab`, which calls it in a process whose network has only loopback:

    def scenario(cluster, folder):          # At the top level of the test's module.
        ...                                 # CORPUSMILL_RAY_ADDRESS is set; children inherit it.
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        return {"any": "JSON"}

    def test_something(tmp_path):
        assert in_ray_lab(scenario, tmp_path, nodes=2)["any"] == "JSON"

The lab has its own process ids too, so all that it started ends with it.
"""

import inspect
import json
import os
import pickle
import runpy
import shutil
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from workshop import require

_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_UNSHARE += ["--map-root-user"] * (os.getuid() != 0)


def in_ray_lab(scenario, *arguments, nodes=2, cpus=1, timeout=600):
    """What `scenario(cluster, *arguments)` returns, on a cluster of `nodes` with `cpus` each."""
    require(find_spec("ray"), "ray is not installed")
    require(
        shutil.which("unshare")
        and shutil.which("ip")
        and subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0,
        "Ray is tested only in a network namespace: that needs `unshare`, `ip` and the right",
    )
    # Not pytest's folder: the path of a Unix socket holds about a hundred characters.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as private:
        home = Path(private)
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        order = inspect.getfile(scenario), scenario.__name__, arguments, nodes, cpus
        (home / "order").write_bytes(pickle.dumps(order))
        environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
            "HOME": private,
            "RAY_TMPDIR": private,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "PYTHONPATH": os.pathsep.join(entry for entry in sys.path if entry),
        }
        with (home / "log").open("w") as log:
            try:
                status = subprocess.run(
                    [*_UNSHARE, sys.executable, "-P", __file__],
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    timeout=timeout,
                ).returncode
            finally:
                print((home / "log").read_text(errors="replace"))  # pytest shows it on a failure.
        assert status == 0, "the scenario failed: see the captured output"
        return json.loads((home / "result").read_text())


def _inside():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the network is not private"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    from ray.cluster_utils import Cluster

    file, name, arguments, nodes, cpus = pickle.loads((Path.home() / "order").read_bytes())
    cluster = Cluster(shutdown_at_exit=False)
    for _ in range(nodes):
        cluster.add_node(num_cpus=cpus, include_dashboard=False)
    os.environ["CORPUSMILL_RAY_ADDRESS"] = cluster.address
    result = runpy.run_path(file)[name](cluster, *arguments)
    (Path.home() / "result").write_text(json.dumps(result))
    sys.stdout.flush()
    os._exit(0)  # As the first process of its namespace, this one takes all others with it.


if __name__ == "__main__":
    _inside()
