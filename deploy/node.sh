#!/usr/bin/env bash
# What Ray's launcher runs on each node. Usage: node.sh install | head | worker HEAD_ADDRESS
set -euo pipefail
project=$(dirname "$(dirname "$(readlink -f "$0")")")
venv=$HOME/sidelong-env
export PATH=$venv/bin:$PATH
export MLFLOW_DISABLE_TELEMETRY=true RAY_USAGE_STATS_ENABLED=0
export RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9  # Ray would still report that reporting is off.

case $1 in
install)
  [ -x "$venv/bin/python" ] || "$(command -v python3.11 || echo python3)" -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --constraint "$project/constraints.txt" "$project"
  # `ray exec`, `ray attach` and `ray down` look for ray on the login shell's path.
  grep -qs sidelong-env ~/.bashrc || echo 'export PATH=$HOME/sidelong-env/bin:$PATH' >>~/.bashrc
  ;;
head)
  export MLFLOW_TRACKING_URI=http://127.0.0.1:5000
  mkdir -p ~/sidelong-mlflow
  cd ~/sidelong-mlflow
  # The lock leaves a server that is already running alone.
  MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid --fork flock --nonblock server.lock \
    mlflow server --backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --port 5000 --workers 1 \
    </dev/null >>server.log 2>&1
  cd
  ray stop
  ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config="$HOME/ray_bootstrap_config.yaml"
  ;;
worker)
  ray stop
  ray start --address="$2:6379"
  ;;
esac
