# Sidelong on your own machines, over SSH. Change the addresses, the user and the key, then:
#   ray up cluster.yaml
# Each machine needs Python 3.11 with venv, rsync and, for full speed, g++. See docs/clusters.md.
cluster_name: sidelong
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/id_ed25519

file_mounts:  # Only what installs Sidelong. Run `ray up` from the checkout's root.
  ~/sidelong/platform: platform
  ~/sidelong/experiments: experiments
  ~/sidelong/deploy/node.sh: deploy/node.sh
  ~/sidelong/pyproject.toml: pyproject.toml
  ~/sidelong/constraints.txt: constraints.txt
  ~/sidelong/README.md: README.md
rsync_exclude: [".env*", runs, mlruns, "mlflow.db*", __pycache__]

setup_commands:
  - bash ~/sidelong/deploy/node.sh install
head_start_ray_commands:
  # Ray 2.61's newer autoscaler takes the head for a worker here, and never starts the last one.
  - RAY_enable_autoscaler_v2=0 bash ~/sidelong/deploy/node.sh head
worker_start_ray_commands:
  - bash ~/sidelong/deploy/node.sh worker $RAY_HEAD_IP
