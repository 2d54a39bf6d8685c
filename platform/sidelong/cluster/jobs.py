"""Submitting an experiment as a Ray job, which outlives the machine it came from."""

import shlex
from pathlib import Path

from sidelong.cluster.start import NOT_SENT, QUIET, environment
from sidelong.errors import SidelongError, cause


def submit(arguments: list[str], folder: Path | None, address: str) -> str:
    """Start `sidelong run ARGUMENTS` on the cluster, in a copy of the folder. Returns the job's id."""
    with environment(QUIET):
        from ray.exceptions import RayError
        from ray.job_submission import JobSubmissionClient

        sent = {"working_dir": str(folder), "excludes": NOT_SENT} if folder else {}
        # `ray job stop` kills a job three seconds after asking; closing the MLflow runs takes longer.
        patience = {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "60"}}
        try:
            with environment({"RAY_ADDRESS": address}):
                return JobSubmissionClient(address).submit_job(
                    entrypoint=shlex.join(["exec", "sidelong", "run", *arguments]),
                    runtime_env=sent | patience,
                )
        except (OSError, RuntimeError, ValueError, RayError) as error:
            raise SidelongError(f"cannot submit to {address}: {cause(error)}") from error
