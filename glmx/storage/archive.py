"""The file itself: a ZIP archive of `fit.json` and of the `.npy` arrays that it names."""

from __future__ import annotations

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

import glmx
from glmx.errors import GlmxError
from glmx.files import StagedFiles

FORMAT = "glmx fit"
# Raise it with any change that an earlier release would misread, and go on reading the earlier versions.
VERSION = 1
THIS_RELEASE = f"glmx {glmx.__version__}"
MANIFEST = "fit.json"


def write_archive(path: Path, record: dict[str, Any]) -> None:
    """Arrays anywhere in `record` become members of their own."""
    header = {"format": FORMAT, "version": VERSION, "written_by": THIS_RELEASE}
    with StagedFiles() as files, files.stage(path).open("wb") as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:

            def store(array: np.ndarray) -> dict[str, str]:
                name = f"arrays/{len(archive.filelist)}.npy"
                with archive.open(name, "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
                return {"npy": name}

            text = json.dumps(header | record, indent=1, allow_nan=False, default=store)
            with archive.open(MANIFEST, "w") as member:
                member.write(text.encode())
        file.flush()
        os.fsync(file.fileno())


def read_archive(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise _foreign(path)
        with zipfile.ZipFile(file) as archive:
            if MANIFEST not in archive.namelist():
                raise _foreign(path)
            text = archive.read(MANIFEST)
            _check_header(path, json.loads(text))

            def fetch(entry: dict[str, Any]) -> Any:
                if entry.keys() != {"npy"}:
                    return entry
                with archive.open(entry["npy"]) as member:
                    return np.lib.format.read_array(member, allow_pickle=False)

            return json.loads(text, object_hook=fetch)


def _check_header(path: Path, header: Any) -> None:
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise _foreign(path)
    if header["version"] > VERSION:
        raise GlmxError(
            f"{path} has version {header['version']} of the format, from {header.get('written_by')}, and this is glmx "
            f"{glmx.__version__}, which reads up to version {VERSION}. Upgrade glmx to open it."
        )


def _foreign(path: Path) -> GlmxError:
    return GlmxError(f"{path} is not a saved glmx fit. glmx.load reads what Results.save writes, and never pickles.")
