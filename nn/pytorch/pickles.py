"""Reading a file that ``torch.save`` wrote, without running any code that it names."""

from __future__ import annotations

import importlib
import re
import threading
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

from named_axis.storage.safetensors_io import COPY_AGAIN, LFS_ADVICE, LFS_START, ZIP_START

PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pt.tar", ".pth.tar")

# Before 2.10, a crafted file could run code despite weights_only: CVE-2025-32434, CVE-2026-24747.
_SAFE_RELEASE = 2, 10, 0
_INSTALL = "pip install 'torch>=2.10'"
_PICKLE = b"\x80"
_BLOCK = 2**20


class UnreadObject:
    """Stands in for a setting or a metric beside the weights, and drops its contents."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _PlainDict:
    """Stands in for a subclass of dict, which ``torch.load`` refuses to fill."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


# What training scripts store beside their weights. None of these is imported or called.
_UNREAD = {
    "argparse": "Namespace",
    "builtins": "bool dict float frozenset int list range slice str",
    "datetime": "date datetime timedelta timezone",
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy.core.multiarray": "_reconstruct scalar",
    "omegaconf.base": "ContainerMetadata Metadata",
    "omegaconf.dictconfig": "DictConfig",
    "omegaconf.listconfig": "ListConfig",
    "omegaconf.nodes": "AnyNode BooleanNode FloatNode IntegerNode StringNode",
    "pathlib": "PosixPath WindowsPath",
    "pathlib._local": "PosixPath WindowsPath",
    "types": "SimpleNamespace",
    "typing": "Any",
}
_DICTS = (
    "collections.defaultdict",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
)
_STAND_INS = [
    *((UnreadObject, f"{module}.{name}") for module in _UNREAD for name in _UNREAD[module].split()),
    *((_PlainDict, name) for name in _DICTS),
]
_LOADING = threading.Lock()  # PyTorch has one list of allowed names for the whole process.


def is_pickle(path: Path) -> bool:
    """Whether a file is one for ``read_pickle``. A name that promises safetensors never is."""
    if path.suffix == ".safetensors":
        return False
    start = _start(path)
    if start[8:9] == b"{":  # The header of a safetensors file, whose length may be any bytes.
        return False
    return start.startswith((ZIP_START, _PICKLE)) or path.name.endswith(PICKLES)


def read_pickle(cannot_read: str, path: Path) -> Any:
    """What the file holds, with its tensors on the CPU. Bad contents raise ``ValueError``."""
    start = _start(path)
    if not start.startswith((ZIP_START, _PICKLE)):
        raise ValueError(f"{cannot_read}: {_other_contents(start)}")
    torch = _safe_torch(cannot_read)
    can_map = start.startswith(ZIP_START) and _check_archive(cannot_read, path)
    allowed = torch.serialization.safe_globals(_STAND_INS)
    with path.open("rb") as stream, _LOADING, allowed, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected pickle protocol|.*a TorchScript archive")
        try:
            file = path if can_map else stream
            return torch.load(file, map_location="cpu", weights_only=True, mmap=can_map)
        except (MemoryError, Warning):
            raise
        except Exception as error:  # A damaged pickle can raise anything.
            has_ended = start.startswith(_PICKLE) and not stream.read(1)
            raise ValueError(f"{cannot_read}: {_diagnose(error, has_ended)}") from None


def _start(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(64)


def _other_contents(start: bytes) -> str:
    if start.startswith(LFS_START):
        return LFS_ADVICE
    if len(start) < len(ZIP_START):
        return f"it is empty or truncated, with only {len(start)} bytes. {COPY_AGAIN}"
    return f"neither torch.save nor safetensors wrote it: it starts with {start[:16]!r}."


def _safe_torch(cannot_read: str) -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        raise ImportError(
            f"{cannot_read}: a file from torch.save needs PyTorch. Run {_INSTALL}; its CPU build "
            "is enough."
        ) from error
    version = str(torch.__version__)
    release = tuple(map(int, re.findall(r"\d+", version)[:3]))
    is_preview = re.match(r"[\d.]+(a|b|rc|dev)", version)
    if release < _SAFE_RELEASE or (release == _SAFE_RELEASE and is_preview):
        raise ImportError(
            f"{cannot_read}: torch {version} can run code from a file despite weights_only=True "
            f"(CVE-2026-24747). Run {_INSTALL}."
        )
    return torch


def _check_archive(cannot_read: str, path: Path) -> bool:
    """Verify the checksums, which PyTorch does not. Returns whether the file can be mapped."""
    try:
        with zipfile.ZipFile(path) as archive:
            records = archive.infolist()
            # After torch.serialization.set_crc32_options(False), every checksum is 0.
            for record in (record for record in records if record.CRC):
                with archive.open(record) as stream:
                    while stream.read(_BLOCK):
                        pass
    except Exception as error:  # Each decompressor has its own errors.
        raise ValueError(
            f"{cannot_read}: it is truncated or damaged ({error!s:.200}). {COPY_AGAIN}"
        ) from None
    if not any(record.filename.endswith("/data.pkl") for record in records):
        raise ValueError(f"{cannot_read}: it is a zip archive that torch.save did not write.")
    return all(record.compress_type == zipfile.ZIP_STORED for record in records)


def _diagnose(error: Exception, has_ended: bool) -> str:
    """The cause, without PyTorch's advice to turn ``weights_only`` off."""
    text = str(error)
    resave = "If you trust it, load it where it was made, and torch.save its state_dict() alone."
    if "Invalid magic number" in text:
        return "it is a pickle that torch.save did not write."
    if has_ended or "unexpected EOF" in text:
        return f"it is truncated. {COPY_AGAIN}"
    if name := re.search(r"GLOBAL (\S+)", text):
        return f"it refers to {name[1]}, which is code, and nothing in it was run. {resave}"
    if "TorchScript" in text:
        return f"it is a TorchScript program, which is code, and nothing in it was run. {resave}"
    if "Unsupported operand" in text:
        return (
            "it is damaged, or its pickle_protocol is not torch.save's default of 2, and so it "
            f"cannot be read safely. {resave}"
        )
    cause = f"{type(error).__name__}: {error.__context__ or error}".rstrip(": ")
    return f"it is damaged, or holds more than plain data ({cause:.200}). {COPY_AGAIN}"
