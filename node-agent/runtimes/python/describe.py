"""Prints what a node needs to know of this Python, as JSON."""

import json
import os
import platform
import sys
import sysconfig

system = os.uname()
libc, libc_version = platform.libc_ver()
version = platform.python_version()
markers = {
    "implementation_name": sys.implementation.name,
    "implementation_version": version,
    "os_name": os.name,
    "platform_machine": system.machine,
    "platform_python_implementation": platform.python_implementation(),
    "platform_release": system.release,
    "platform_system": system.sysname,
    "platform_version": system.version,
    "python_full_version": version,
    "python_version": ".".join(platform.python_version_tuple()[:2]),
    "sys_platform": sys.platform,
}
report = {
    "version": version,
    "freeThreaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    "machine": system.machine,
    # Before 3.14, Python does not tell musl's version. Every musl since 2020 is 1.2.
    "libc": {"name": "glibc" if libc == "glibc" else "musl", "version": libc_version or "1.2"},
    "markers": markers,
}
print(json.dumps({"report": report, "program": sys.executable, "code": sys.path}))
