"""Runs a script once for each environment in a JSON list, all at once, and fails as soon as one does."""

import json
import os
import subprocess
import sys
import time

environments, *arguments = sys.argv[1:]
ranks = [subprocess.Popen([sys.executable, *arguments], env=os.environ | own) for own in json.loads(environments)]
while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
    time.sleep(0.1)
sys.exit(any(codes))
