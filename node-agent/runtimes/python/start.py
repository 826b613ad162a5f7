"""What a node runs in the sandbox, in a module's folder: `start.py serve|test BINDINGS FOLDER PACKAGES`."""

import marshal
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, SourceFileLoader
from types import ModuleType
from typing import Any

NO_NETWORK = (
    "a custom module has no network: add post-cortex.http to its uses, "
    'and call ctx.host.call("http.request", {"connection": ..., "path": ...})'
)
NO_PROCESSES = "a custom module starts no process: do the work in Python, or call a tool with ctx.host.call"

REFUSALS = {
    **dict.fromkeys(["socket.connect", "socket.bind", "socket.getaddrinfo", "socket.gethostbyname"], NO_NETWORK),
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.fork", "os.exec", "os.posix_spawn"], NO_PROCESSES),
}
AF_INET, AF_INET6 = 2, 10


def refuse(event: str, args: tuple[Any, ...]) -> None:
    """The kernel refuses these too, but cannot say what to use."""
    if event in REFUSALS:
        raise PermissionError(REFUSALS[event])
    if event == "socket.__new__" and args[1] in (AF_INET, AF_INET6):
        raise PermissionError(NO_NETWORK)


class Loader(SourceFileLoader):
    """Free-threaded CPython shares constants for free only in code that it reads as bytecode. In code that it has just
    compiled, threads fight over each constant's reference count, and two cores are slower than one."""

    def get_code(self, fullname: str) -> Any:
        return marshal.loads(marshal.dumps(super().get_code(fullname)))


def serve() -> None:
    sys.argv = ["module.py"]
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = os.path.join(folder, "module.py")
    exec(Loader("__main__", main.__file__).get_code("__main__"), vars(main))


def test() -> None:
    import unittest

    result = unittest.TextTestRunner(verbosity=2).run(unittest.defaultTestLoader.discover("tests", "*test*.py"))
    if result.testsRun == 0 and not result.skipped:
        sys.exit("tests/ holds no test that unittest finds: write methods named test_... in a unittest.TestCase")
    sys.exit(not result.wasSuccessful())


action, bindings, folder, packages = sys.argv[1:]
# As for a script: its own folder, then the standard library, then packages.
sys.path = [bindings, folder, *sys.path, packages]
sys.path_hooks.insert(0, FileFinder.path_hook((ExtensionFileLoader, EXTENSION_SUFFIXES), (Loader, [".py"])))
sys.addaudithook(refuse)
{"serve": serve, "test": test}[action]()
