"""Ray, the tf.data service and trainers listen on all interfaces, so they get a network of their own, on Linux."""

import os
import shutil
import subprocess
import sys

_UNSHARE = ["unshare", "--net", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
_START = """
import fcntl, runpy, socket, struct, sys
with socket.socket() as control:
    fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 0x49))  # SIOCSIFFLAGS: loopback is up and running.
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def can_isolate():
    return bool(shutil.which("unshare")) and not subprocess.run([*_UNSHARE, "true"]).returncode


def run_isolated(script, *arguments, **options):
    """All the processes that the script starts end with it."""
    settings = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    settings |= {"RAY_USAGE_STATS_ENABLED": "0", "AWS_EC2_METADATA_DISABLED": "true"}
    return subprocess.run([*_UNSHARE, sys.executable, "-c", _START, script, *arguments], env=settings, **options)
