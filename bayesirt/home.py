"""Running where the home folder cannot be written, as in some containers and on shared servers."""

import atexit
import os
import shutil
import tempfile


def give_pytensor_a_folder() -> None:
    """PyTensor cannot run without a folder for compiled code. Where its own is out of reach, lend it a temporary one.

    It reads that setting once, on import, so this must come first.
    """
    home, flags = os.path.expanduser("~"), os.environ.get("PYTENSOR_FLAGS", "")
    usual = os.path.join(home, ".pytensor")
    if "compiledir" in flags or os.access(usual if os.path.exists(usual) else home, os.W_OK):
        return
    folder = tempfile.mkdtemp(prefix="pytensor-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ["PYTENSOR_FLAGS"] = ",".join(filter(None, [flags, f"base_compiledir={folder}"]))
