"""The image's health check. It succeeds if the server in this container is ready.

healthcheck.py [PID]     of the container's command, by default 1
"""

import os
import re
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

# As in the server, the flag wins over the variable.
command = Path("/proc", sys.argv[1] if sys.argv[1:] else "1", "cmdline").read_bytes()
found = re.search(rb" (serve|watch) (.*)", command.replace(b"\0", b" "))
watching = bool(found and found[1] == b"watch")  # no variable sets its port, or TLS
flags = re.findall(rb"--port[= ]+(\d+)", found[2] if found else b"")
port = int(flags[-1] if flags else 8001 if watching else os.environ.get("CONVLET_PORT") or 8000)
connection = HTTPConnection("127.0.0.1", port)
if os.environ.get("CONVLET_TLS_CERT") and not watching:
    # The certificate is for the server's public name, and nothing secret is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = HTTPSConnection("127.0.0.1", port, context=context)
try:
    connection.request("GET", "/readyz")
    status = connection.getresponse().status
except OSError as error:
    sys.exit(f"no answer on port {port}: {error}")
sys.exit(0 if status == 200 else f"/readyz gave {status}")
