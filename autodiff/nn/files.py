"""The bytes of a file: safetensors, with our header among its metadata, and a checksum."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

FORMAT_VERSION = 2
_VERSION, _SETTINGS, _CHECKSUM = "autodiff.format", "autodiff.settings", "autodiff.checksum"
_CONTENTS = "autodiff.contents"
_FIELDS = {"1": {_VERSION, _SETTINGS}, "2": {_VERSION, _SETTINGS, _CONTENTS, _CHECKSUM}}

# safetensors writes all of these, but reads no float8 into NumPy.
DTYPES = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(jnp.bfloat16),
    "C64": np.dtype(np.complex64),
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "F8_E4M3": np.dtype(jnp.float8_e4m3fn),
    "F8_E4M3FNUZ": np.dtype(jnp.float8_e4m3fnuz),
    "F8_E5M2": np.dtype(jnp.float8_e5m2),
    "F8_E5M2FNUZ": np.dtype(jnp.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(jnp.float8_e8m0fnu),
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}
# safetensors lacks it, so it is written as float64, with the two parts along one more axis.
IN_PARTS = np.dtype(np.complex128)


class Saved(NamedTuple):
    """Each table is keyed by the path in the pytree. Format 1 has only the first two, and its settings are text."""

    arrays: dict[str, np.ndarray]
    settings: dict[str, Any]
    # The leaves that no array can hold, as a kind and a text.
    values: dict[str, list[str]]
    # The algorithm of each array that is a random key.
    keys: dict[str, str]
    # The name of each module's class.
    classes: dict[str, str]
    # The arrays that were fixed, and no leaves.
    fixed: list[str]
    version: int = FORMAT_VERSION


def _checksum(arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> str:
    """Of what the file says, and not of how safetensors lays that out."""
    names = sorted(arrays)
    types = [[name, _CODES[arrays[name].dtype], arrays[name].shape] for name in names]
    digest = hashlib.sha256(json.dumps([metadata[_VERSION], metadata[_SETTINGS], metadata[_CONTENTS], types]).encode())
    for name in names:
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write(path: Path, saved: Saved) -> None:
    parts = {name: np.stack([z.real, z.imag], -1).copy("C") for name, z in saved.arrays.items() if z.dtype == IN_PARTS}
    arrays, contents = (
        saved.arrays | parts,
        {name: getattr(saved, name) for name in ("values", "keys", "classes", "fixed")},
    )
    metadata = {
        _VERSION: str(saved.version),
        _SETTINGS: json.dumps(saved.settings, sort_keys=True),
        _CONTENTS: json.dumps(contents | ({"in parts": sorted(parts)} if parts else {}), sort_keys=True),
    }
    metadata[_CHECKSUM] = _checksum(arrays, metadata)
    _replace_atomically(path.resolve(), safetensors.numpy.save(arrays, metadata))


def _replace_atomically(path: Path, content: bytes) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"save: there is no folder {path.parent}; make it first")
    if path.is_dir():
        raise IsADirectoryError(f"save: {path} is a folder; name a file in it")
    unfinished = path.with_name(f".{uuid.uuid4().hex}.unfinished")
    try:
        with unfinished.open("xb") as file:
            if path.exists():
                unfinished.chmod(path.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def read(path: Path) -> Saved:
    damaged: Callable[[object], ValueError] = lambda why: ValueError(
        f"{path} is truncated, damaged or no safetensors file ({why}); copy it again, or use an earlier one"
    )
    content = path.read_bytes()
    try:
        tensors = dict(safetensors.deserialize(content))  # type: ignore[no-untyped-call]
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    except (safetensors.SafetensorError, ValueError) as error:
        raise damaged(error) from None
    metadata = header.get("__metadata__") or {}
    fields = {name for name in metadata if name.startswith("autodiff.")}
    if not fields:
        raise ValueError(f"{path} was not written by ad.nn.save; read it with safetensors.numpy.load_file")
    version = metadata.get(_VERSION, "")
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, or a damaged header. This release reads up to {FORMAT_VERSION}; upgrade it"
        )
    if fields != _FIELDS.get(version) or any(tensor["dtype"] not in DTYPES for tensor in tensors.values()):
        raise damaged("its header is not one that ad.nn.save writes")
    arrays = {name: np.frombuffer(x["data"], DTYPES[x["dtype"]]).reshape(x["shape"]) for name, x in tensors.items()}
    arrays = dict(sorted(arrays.items()))
    if version == "2":
        if _checksum(arrays, metadata) != metadata[_CHECKSUM]:
            raise damaged("its checksum differs")
        contents = json.loads(metadata[_CONTENTS])
        arrays |= {name: arrays[name].view(IN_PARTS)[..., 0] for name in contents.pop("in parts", ())}
        return Saved(arrays, json.loads(metadata[_SETTINGS]), **contents)
    try:
        settings = json.loads(metadata[_SETTINGS])
    except ValueError as error:
        raise damaged(error) from None
    if not isinstance(settings, dict) or not all(isinstance(text, str) for text in settings.values()):
        raise damaged("its settings are no table")
    return Saved(arrays, settings, {}, {}, {}, [], version=1)
