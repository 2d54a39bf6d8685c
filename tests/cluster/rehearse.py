"""Rehearse cluster.yaml for real, on test hosts that have no route out.

Usage, as root:  python tests/cluster/rehearse.py [WORKERS]      (needs sshd, rsync and iproute2)

Each host has its own network, processes, /tmp and home, and all share /srv. They start with
Sidelong's dependencies already in their environment; the launcher installs Sidelong itself.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

sys.path.insert(0, str(Path(__file__).parents[1]))
from sidelong.tracking import store
from support import ROOT, SIDELONG, background, listening, train, wait_for

HOST = """
mount --bind {work}/{name} /mnt; mount --bind {work}/shared /srv
mount --bind {work}/passwd /etc/passwd; mount --bind {work}/hosts /etc/hosts
mount --bind {prefix} {work}/prefix; mount -t tmpfs tmpfs /tmp; mount -t tmpfs tmpfs /run
mkdir -p {prefix} /run/sshd; mount --bind {work}/prefix {prefix}
hostname {name}; touch /mnt/ready
until ip link show eth0 >/dev/null 2>&1; do sleep 0.1; done
ip link set lo up; ip addr add {address}/24 dev eth0; ip link set eth0 up
/usr/sbin/sshd -D -f /dev/null -h {work}/key -o AuthorizedKeysFile={work}/key.pub -o StrictModes=no &
wait
"""
METHOD = """
import socket, time, uuid
from pathlib import Path
from sidelong import Method

class Noting(Method):
    def learn(self, expert, agent, lesson):
        if Path("/srv/visits").is_dir():
            Path(f"/srv/visits/{socket.gethostname()}.{uuid.uuid4().hex}").touch()
            assert Path(__file__).with_name("word.txt").read_text() == "ignored by git"
            while not Path("/srv/go").exists():
                time.sleep(0.2)
        lesson.train(expert)
"""


def sh(*command, check=True, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=900, check=False, **options
    )
    assert not (check and done.returncode), f"{command}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done


def start_host(stack, work, name, address):
    venv = work / name / "sidelong-env"
    sh(sys.executable, "-m", "venv", "--without-pip", venv)
    next(venv.glob("lib/*/site-packages")).joinpath("dependencies.pth").write_text(
        sysconfig.get_path("purelib")
    )
    for tool in ("ray", "mlflow"):
        script = Path(sysconfig.get_path("scripts"), tool).read_text()
        (venv / "bin" / tool).write_text(
            "#!/mnt/sidelong-env/bin/python\n" + script[script.index("import") :]
        )
        (venv / "bin" / tool).chmod(0o755)
    (work / name / ".bashrc").write_text(f"export PIP_NO_INDEX=1 PIP_FIND_LINKS={work}/wheels\n")
    script = HOST.format(work=work, name=name, address=address, prefix=sys.prefix)
    spaces = ["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
    host = stack.enter_context(background(["unshare", *spaces, "bash", "-ec", script], f"{name}.log"))
    wait_for((work / name / "ready").exists, 30)
    sh("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", host.pid)
    sh("ip", "link", "set", name, "master", "lan", "up")
    return host


def submit_and_follow(work, names, hosts):
    Path("study").mkdir()
    Path("study/noting.py").write_text(METHOD)
    Path("study/word.txt").write_text("ignored by git")
    Path("study/.gitignore").write_text("*.npz\n*.txt\n")
    np.savez(
        "study/own.npz", x=np.random.default_rng(0).integers(256, size=(200, 6, 6)), y=np.arange(200) % 4
    )
    seeds = os.cpu_count() * len(names) + 2
    document = {
        "tasks": {"dataset": "own.npz", "split": 2},
        "method": "noting:Noting",
        "network": "mlp-small",
        "steps": 2000,
        "seeds": seeds,
    }
    Path("study/sweep.yaml").write_text(yaml.safe_dump(document))

    def job(out):
        return re.search(
            r"Submitted (\S+)\.", sh(*SIDELONG, "submit", "study/sweep.yaml", "--out", out).stdout
        )[1]

    def follow(name):
        return sh(
            "ray", "job", "logs", "--follow", "--address", "http://127.0.0.1:8265", name, check=False
        ).stdout

    printed = follow(job("/tmp/only-on-the-head"))
    assert "does not see the run folder" in printed, printed
    print("a run folder that workers cannot see is reported")

    (work / "shared/visits").mkdir()
    running = job("/srv/sweep")
    wait_for(lambda: {path.stem for path in (work / "shared/visits").iterdir()} == set(names), 400)
    print("trials are running on every node; killing", names[-1])
    hosts[-1].kill()
    (work / "shared/go").touch()
    printed = follow(running)
    assert "succeeded" in printed, printed
    return seeds


def check_mlflow(seeds):

    mlflow = store.client("http://127.0.0.1:5000")
    (parent,) = mlflow.search_runs(["1"], f"tags.`{store.RUN_TAG}` != '' and status = 'FINISHED'")
    children = store.children(mlflow, parent)
    assert [child.info.status for child in children] == ["FINISHED"] * seeds
    assert all(mlflow.list_artifacts(child.info.run_id) for child in children)
    sh(
        *SIDELONG,
        "fetch",
        parent.info.run_id,
        "--to",
        "fetched",
        env=os.environ | {"MLFLOW_TRACKING_URI": mlflow.tracking_uri},
    )
    assert Path("fetched/heatmap.png").exists()
    pd.testing.assert_frame_equal(pd.read_csv("fetched/scores.csv"), train("study/sweep.yaml").results.scores)
    print(f"the head's MLflow has {seeds} finished trials, whose scores equal an undisturbed run's")


def rehearse(work, workers):
    names = ["head", *(f"worker{number}" for number in range(1, workers + 1))]
    addresses = [f"192.0.2.{10 + index}" for index in range(len(names))]
    for command in (
        "link set lo up",
        "link add lan type bridge",
        "addr add 192.0.2.1/24 dev lan",
        "link set lan up",
    ):
        sh("ip", *command.split())
    for name in ("shared", "prefix", "laptop"):
        (work / name).mkdir()
    sh("mount", "--mkdir", "-t", "tmpfs", "tmpfs", "/tmp/ray")  # The launcher remembers clusters there.
    os.chdir(work / "laptop")
    os.environ.update(
        HOME=str(work / "laptop"),
        PATH=f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}",
    )
    sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", work / "key")
    (work / "passwd").write_text(re.sub(r"^(root:.*):/root:", r"\1:/mnt:", Path("/etc/passwd").read_text()))
    (work / "hosts").write_text(
        "127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for a, n in zip(addresses, names, strict=True))
    )
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    config["provider"] |= {"head_ip": addresses[0], "worker_ips": addresses[1:]}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(work / "key")}
    config["file_mounts"] = {there: str(ROOT / here) for there, here in config["file_mounts"].items()}
    Path("cluster.yaml").write_text(yaml.safe_dump(config))
    ssh = [
        "ssh",
        "-i",
        work / "key",
        "-o",
        "StrictHostKeyChecking=no",
        "-o",
        "UserKnownHostsFile=/dev/null",
        f"root@{addresses[0]}",
    ]

    with contextlib.ExitStack() as stack:
        hosts = [start_host(stack, work, *pair) for pair in zip(names, addresses, strict=True)]
        sh("ray", "up", "--yes", "--no-config-cache", "--disable-usage-stats", "cluster.yaml")
        stack.enter_context(
            background([*ssh, "-N", "-L", "8265:127.0.0.1:8265", "-L", "5000:127.0.0.1:5000"], "tunnel.log")
        )
        wait_for(lambda: listening(8265))
        token = {"Authorization": f"Bearer {Path('.ray/auth_token').read_text().strip()}"}

        def nodes(headers):
            request = urllib.request.Request("http://127.0.0.1:8265/api/v0/nodes", headers=headers)
            return json.load(urllib.request.urlopen(request))["data"]["result"]["result"]

        wait_for(lambda: len(nodes(token)) == len(names), 400)
        print(f"{len(names)} nodes are up")
        refusal = None
        try:
            nodes({})
        except urllib.error.HTTPError as error:
            refusal = error.code
        assert refusal in (401, 403)
        assert set(re.findall(r"(\S+):(?:8265|5000)\s", sh(*ssh, "ss -ltn").stdout)) == {"127.0.0.1"}
        print("a client without the token is refused, and both dashboards listen on loopback only")
        check_mlflow(submit_and_follow(work, names, hosts))


if __name__ == "__main__":
    if len(sys.argv) > 2:
        rehearse(Path(sys.argv[2]), int(sys.argv[1]))
        sys.exit()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        sh(sys.executable, "-m", "pip", "download", "--quiet", "--dest", f"{folder}/wheels", "hatchling")
        inside = [
            "unshare",
            "--net",
            "--pid",
            "--fork",
            "--mount-proc",
            "--kill-child",
            sys.executable,
            "-u",
            __file__,
        ]
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "MLFLOW_DISABLE_TELEMETRY": "true", "OMP_NUM_THREADS": "1"}
        sys.exit(
            subprocess.run(
                [*inside, (*sys.argv, "2")[1], folder], env=os.environ | quiet, check=False
            ).returncode
        )
