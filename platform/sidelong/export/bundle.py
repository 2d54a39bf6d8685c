"""`sidelong export`: a folder that is an ONNX model, an MLflow model and a Sidelong agent at once."""

import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from sidelong.agent import storage
from sidelong.agent.agent import Agent
from sidelong.agent.structure import manifest
from sidelong.errors import SidelongError, cause
from sidelong.export.onnx import to_onnx
from sidelong.export.sources import fetch
from sidelong.tracking import store

MANIFEST = "manifest.json"


def export(
    source: str | Path,
    to: str | Path,
    variant: str | None = None,
    seed: int | None = None,
    mark_unknown: bool = False,
) -> str:
    """Write an agent's export, and return which trial it is from. A failure changes nothing in `to`."""
    target = Path(to).expanduser().resolve()
    _check_replaceable(target)
    data, trial = fetch(source, variant, seed)
    agent = storage.from_bytes(data, str(source))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".export-") as scratch:
            fresh, old = Path(scratch, "new"), Path(scratch, "old")
            _write(agent, fresh, mark_unknown)
            if target.exists():
                target.rename(old)
            try:
                fresh.rename(target)
            finally:
                if old.exists() and not target.exists():
                    old.rename(target)
    except OSError as error:
        raise SidelongError(f"{to} cannot be written: {cause(error)}") from error
    return trial


def _check_replaceable(target: Path) -> None:
    """Only an empty folder, or an earlier export with nothing added to it, may be replaced."""
    if not target.exists():
        return
    if not target.is_dir() or Path.cwd().is_relative_to(target):
        raise SidelongError(f"{target} is a file or the working folder. Choose a new folder for --to.")
    try:
        own = set(json.loads((target / MANIFEST).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        own = set()
    if others := {path.name for path in target.iterdir()} - own - {".DS_Store"}:
        raise SidelongError(
            f"{target} holds {min(others)!r}, which is not part of an export. Choose another --to."
        )


def _write(agent: Agent, folder: Path, mark_unknown: bool) -> None:
    model = to_onnx(agent, mark_unknown)
    inputs, outputs = _describe(model.graph.input), _describe(model.graph.output)
    _save_mlflow_model(model, inputs, outputs, folder)
    (folder / store.AGENT).write_bytes(storage.to_bytes(agent))
    if agent.shape.acts:
        from sidelong.export.rl_module import save_rl_module

        save_rl_module(agent, folder / "rl_module")
    details = {
        "routing": "inferred" if agent.routed else "none",
        "marks_unknown": mark_unknown,
        "inputs": inputs,
        "outputs": outputs,
        "files": sorted([MANIFEST, *(path.name for path in folder.iterdir())]),
    }
    (folder / MANIFEST).write_text(json.dumps(details | manifest(agent), indent=1))


def _describe(values: Any) -> dict[str, dict[str, Any]]:
    return {
        value.name: {
            "dtype": str(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)),
            "shape": [-1, *(size.dim_value for size in value.type.tensor_type.shape.dim[1:])],
        }
        for value in values
    }


def _save_mlflow_model(
    model: onnx.ModelProto, inputs: dict[str, Any], outputs: dict[str, Any], folder: Path
) -> None:
    store.quiet_mlflow()
    import mlflow.onnx
    from mlflow.models import ModelSignature
    from mlflow.types import Schema, TensorSpec

    schemas = (
        Schema([TensorSpec(np.dtype(spec["dtype"]), spec["shape"], name) for name, spec in side.items()])
        for side in (inputs, outputs)
    )
    with warnings.catch_warnings(action="ignore"):
        mlflow.onnx.save_model(
            model,
            str(folder),
            signature=ModelSignature(*schemas),
            pip_requirements=["onnx", "onnxruntime"],
            onnx_execution_providers=["CPUExecutionProvider"],
            save_as_external_data=False,
        )


def register(folder: str | Path, name: str) -> str:
    """Put an export in the tracking store's model registry, and return its `models:/` URI."""
    mlflow = store.client()
    from mlflow.exceptions import MlflowException

    try:
        found = mlflow.get_experiment_by_name("sidelong-exports")
        experiment = found.experiment_id if found else mlflow.create_experiment("sidelong-exports")
        run = mlflow.create_run(experiment, run_name=name).info
        try:
            mlflow.log_artifacts(run.run_id, str(Path(folder).expanduser()), "model")
        finally:
            mlflow.set_terminated(run.run_id)
        try:
            mlflow.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        version = mlflow.create_model_version(name, f"{run.artifact_uri}/model", run.run_id)
    except MlflowException as error:
        raise SidelongError(f"the export was written, but cannot be registered: {cause(error)}") from error
    return f"models:/{name}/{version.version}"
