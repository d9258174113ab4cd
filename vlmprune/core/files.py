"""The project's own files, the user's text files, and writes that happen whole or not at all."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vlmprune.core.errors import UserError

PACKAGE = Path(__file__).resolve().parents[1]
_PACKED = PACKAGE / "_resources"


def resource(*parts: str) -> Path:
    """A recipe, definition or committed result: beside the package in a checkout, inside it in a wheel."""
    return (_PACKED if _PACKED.is_dir() else PACKAGE.parent).joinpath(*parts)


def checkout() -> Path:
    """The root of the checkout, whose results and tables `--update` rewrites."""
    if _PACKED.is_dir():
        raise UserError("--update and --accept change a checkout's files. Install one with `pip install -e`.")
    return PACKAGE.parent


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def read_lines(path: Path) -> list[str]:
    """The lines that hold something, trimmed."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def make_folder(path: Path) -> Path:
    """Create a folder and prove that it takes files, so that long work cannot fail at its end."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        probe = path / f".{uuid.uuid4().hex}.tmp"
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise UserError(f"Cannot write to the folder {path}: {error.strerror}. Choose another.") from error
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary file name, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def swap_folder(draft: Path, path: Path) -> None:
    """Move a finished folder to `path`. What was there is deleted only once the new one is in place."""
    old = path.with_name(f"{path.name}.old-{uuid.uuid4().hex[:8]}")
    if path.exists():
        path.rename(old)
    try:
        draft.rename(path)
    except OSError:
        if old.exists():
            old.rename(path)
        raise
    shutil.rmtree(old, ignore_errors=True)
