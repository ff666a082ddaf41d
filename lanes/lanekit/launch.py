"""python launch.py SCRIPT ARGUMENT...: run a lane script in any interpreter, with this lanekit.

Putting lanekit's parent on the path would do, were it not often a site-packages folder, whose
frameworks would then replace the interpreter's own.
"""

import os
import sys


def launch(script: str, arguments: list[str]) -> None:
    import importlib.util
    import runpy

    package = os.path.dirname(os.path.abspath(__file__))
    spec = importlib.util.spec_from_file_location("lanekit", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    sys.modules["lanekit"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["lanekit"])
    folder = os.path.dirname(os.path.abspath(script))
    if folder != os.path.dirname(package) and not (folder + os.sep).startswith(package + os.sep):
        sys.path.insert(0, folder)
    sys.argv = [script, *arguments]
    from lanekit.host.pipes import PARENT_VARIABLE, WORKER_VARIABLE, send
    from lanekit.host.preloads import watch_imports
    from lanekit.model.worker_messages import CannotOpen

    if control := os.environ.pop(PARENT_VARIABLE, None):
        from lanekit.worker.parent import fork_workers

        fork_workers(int(control))
    elif WORKER_VARIABLE in os.environ:
        watch_imports()
    try:
        runpy.run_path(script, run_name="__main__")
    except ModuleNotFoundError as error:
        name = (error.name or "").partition(".")[0]
        cause = f"{name} is not installed for {sys.executable}. Run: pip install {name}"
        if channel := os.environ.get(WORKER_VARIABLE):
            send(int(channel.split(",")[1]), CannotOpen(cause))
        else:
            print(cause, file=sys.stderr)
        sys.exit(3)


if __name__ == "__main__":
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    launch(sys.argv[1], sys.argv[2:])
