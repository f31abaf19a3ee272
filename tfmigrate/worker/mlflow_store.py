"""An MLflow plugin that keeps in a folder of the trial what is meant for a server. It runs as a module of its own."""

from __future__ import annotations

import importlib
import os
import pathlib
import urllib.parse
from typing import Any

FOLDER, ALLOWED = "TFMIGRATE_MLFLOW_FOLDER", "TFMIGRATE_ALLOWED"


def tracking(store_uri: str, **_: Any) -> Any:
    return _store(store_uri, "tracking", "_tracking_service")


def registry(store_uri: str, **_: Any) -> Any:
    return _store(store_uri, "model_registry", "_model_registry")


def _store(uri: str, kind: str, service: str) -> Any:
    parts = urllib.parse.urlsplit(uri)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    if {"*", f"*:{port}", parts.hostname, f"{parts.hostname}:{port}"} & set(os.environ[ALLOWED].split()):
        return importlib.import_module(f"mlflow.tracking.{service}.utils")._get_rest_store(uri)
    folder = pathlib.Path(os.environ[FOLDER])
    return importlib.import_module(f"mlflow.store.{kind}.file_store").FileStore(folder.as_uri())
