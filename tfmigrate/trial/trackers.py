"""Have W&B and MLflow log to a folder of the trial, unless the user allows their servers."""

from __future__ import annotations

import os
import shutil
import urllib.parse
from collections.abc import Mapping
from pathlib import Path

from tfmigrate.trial.addresses import Address, Allowed
from tfmigrate.worker import mlflow_store

_PLUGIN = "tfmigrate_mlflow"
_FOLDERS = ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_ARTIFACT_DIR", mlflow_store.FOLDER)
_QUIET = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}


def install(folder: Path) -> Path:
    """A setting would not do for MLflow, since most programs name their server in code."""
    record = folder / f"{_PLUGIN}-0.dist-info"
    record.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(mlflow_store.__file__, folder / f"{_PLUGIN}.py")
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {_PLUGIN}\nVersion: 0\n")
    groups = {"tracking_store": "tracking", "model_registry_store": "registry"}
    sections = (
        f"[mlflow.{group}]\nhttp = {_PLUGIN}:{own}\nhttps = {_PLUGIN}:{own}\n"
        for group, own in groups.items()
    )
    (record / "entry_points.txt").write_text("".join(sections))
    return folder


def environment(own: Mapping[str, str], allowed: Allowed, plugins: Path) -> dict[str, str]:
    settings = {
        **_QUIET,
        "MLFLOW_ALLOW_FILE_STORE": "true",
        mlflow_store.ALLOWED: " ".join(map(str, allowed.servers)),
        "PYTHONPATH": os.pathsep.join(filter(None, (own.get("PYTHONPATH"), str(plugins)))),
    }
    if own.get("WANDB_MODE") != "disabled" and not _has(
        allowed, own.get("WANDB_BASE_URL", "https://api.wandb.ai")
    ):
        settings["WANDB_MODE"] = "offline"
    return settings


def folders(folder: Path) -> dict[str, str]:
    folder.mkdir()
    return {name: str(folder / "mlruns" if name == mlflow_store.FOLDER else folder) for name in _FOLDERS}


def without_ours(seen: Mapping[str, str], added: Mapping[str, str]) -> dict[str, str]:
    """What a launcher has set itself, in the environment of a command that it starts."""
    own = {name: value for name, value in seen.items() if name not in _FOLDERS and added.get(name) != value}
    if "PYTHONPATH" in own:
        plugins = added["PYTHONPATH"].rpartition(os.pathsep)[2]
        own["PYTHONPATH"] = os.pathsep.join(
            path for path in own["PYTHONPATH"].split(os.pathsep) if path != plugins
        )
    return own


def _has(allowed: Allowed, url: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return False
    return allowed.has(Address.of("tcp", parts.hostname or "", port))
