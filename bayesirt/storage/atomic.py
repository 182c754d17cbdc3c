"""Writing a file so that a failure leaves the old one whole."""

import os
import uuid
from pathlib import Path

_DESCRIPTORS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


def is_stream(path: str | Path) -> bool:
    """Whether a path is a pipe, a device or an open descriptor, which can be written to but not replaced."""
    path = Path(path)
    return path.exists() and not path.is_dir() and (not path.is_file() or path.absolute().parent in _DESCRIPTORS)


def write_file(path: str | Path, content: bytes | memoryview) -> None:
    """Write beside `path`, and take its place only once all is on the disk."""
    if is_stream(path):
        with open(path, "ab") as stream:
            stream.write(content)
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # the user has never heard of the draft
    finally:
        draft.unlink(missing_ok=True)
