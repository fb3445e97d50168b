"""Runs a config, and has rank 0 killed at the COUNT-th time that it renames a file like PATTERN.

Usage: doomed.py CONFIG PATTERN COUNT WHEN. With WHEN above 0, SIGKILL comes from outside, so
many seconds later. Otherwise it comes at once, and the file lacks that share of its bytes, as
if the kill had come while it was written.
"""

import fnmatch
import os
import signal
import subprocess
import sys

from vmc.cli.main import main

config, pattern, count, when = sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4])
seen, killers = [], []


def hook(event, arguments):
    if event != "os.rename" or not fnmatch.fnmatch(os.path.basename(arguments[1]), pattern):
        return
    seen.append(arguments[1])
    if len(seen) != count:
        return
    print("doomed", flush=True)
    if when > 0:
        killers.append(subprocess.Popen(["sh", "-c", f"sleep {when:.4f}; kill -KILL $PPID"]))
    else:
        os.truncate(arguments[0], int(os.path.getsize(arguments[0]) * (1 + when)))
        os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(hook)
code = main(["run", config])
for killer in killers:
    killer.wait()
sys.exit(code)
