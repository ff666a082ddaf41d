"""cases.py FILE EVENTS DEADLINE: run the tests of FILE that EVENTS does not show as begun.

Each event is a line of JSON. The process ends early after a test that hangs or leaves the GPU
unusable, and is then started again. `pytest` here is the one in substitutes/.
"""

import contextlib
import faulthandler
import importlib.util
import inspect
import itertools
import json
import re
import reprlib
import sys
import tempfile
import time
import traceback
from pathlib import Path

import pytest

_SURE_S = 30  # a test may take this long, or most of the time that is left for its file


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)


def cases_in(names):
    """By name: each test, the values of its parameters, and its marks."""
    common = names.get("pytestmark", [])
    common, cases = common if isinstance(common, list) else [common], {}
    for name, test in names.items():
        if not (name.startswith("test") and inspect.isfunction(test)):
            continue
        marks = [*common, *getattr(test, "pytestmark", ())]
        axes = [_choices(*mark.args) for mark in marks if mark.name == "parametrize"]
        for number, choices in enumerate(itertools.product(*axes)):
            values = {key: value for chosen, _ in choices for key, value in chosen.items()}
            words = (str(x) if isinstance(x, str | int) else f"#{number}" for x in values.values())
            label = f"{name}[{'-'.join(dict.fromkeys(words))}]" if values else name
            label += f"#{number}" if label in cases else ""
            cases[label] = test, values, [*marks, *(m for _, extra in choices for m in extra)]
    return cases


def _choices(keys, rows):
    keys = re.findall(r"\w+", keys) if isinstance(keys, str) else keys
    for row in rows:
        if not isinstance(row, pytest.param):
            row = pytest.param(*row) if len(keys) > 1 else pytest.param(row)
        yield dict(zip(keys, row.values, strict=True)), row.marks


def call(test, values, marks, names):
    for mark in marks:
        if mark.name == "skipif" and mark.args[0]:
            pytest.skip(mark.keywords["reason"])
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        made = {"tmp_path": Path(folder, "test"), **values}
        made["tmp_path"].mkdir()
        made["monkeypatch"] = stack.enter_context(pytest.MonkeyPatch())

        def arguments_of(function):
            parameters = inspect.signature(function).parameters.values()
            return {x.name: fixture(x.name) for x in parameters if x.default is x.empty}

        def fixture(name):
            if name not in made:
                make, given = names[name], arguments_of(names[name])
                if inspect.isgeneratorfunction(make):
                    made[name] = stack.enter_context(contextlib.contextmanager(make)(**given))
                else:
                    made[name] = make(**given)
            return made[name]

        for name, value in names.items():
            if inspect.isfunction(value) and getattr(value, "is_autouse", False):
                fixture(name)
        test(**arguments_of(test))


def explained(error, path):
    """Print its traceback and the variables in its line of the test. Return one line."""
    traceback.print_exception(error)
    frames = zip(traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__))
    ours = [(frame, place) for (frame, _), place in frames if place.filename == str(path)]
    short = reprlib.Repr()
    short.maxother = short.maxstring = 2000
    for frame, place in ours[-1:]:
        for name in sorted(frame.f_locals.keys() & set(re.findall(r"\w+", place.line))):
            print(f"{name} = {short.repr(frame.f_locals[name])}", file=sys.stderr)
    if ours and isinstance(error, AssertionError):
        message, place = str(error).strip(), ours[-1][1]
        is_brief = message and "\n" not in message  # unlike a table, or a program's output
        return f"line {place.lineno}: {message if is_brief else place.line}"
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def gpu_is_usable():
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()  # which raises ever after a device-side assert
            torch.cuda.empty_cache()  # for the lanes that later tests start
    except RuntimeError:
        traceback.print_exc()
        return False
    return True


def outcome_of(action, path):
    try:
        action()
    except pytest.Skipped as skipped:
        return {"outcome": "skipped", "cause": str(skipped)}
    except (Exception, SystemExit) as error:
        return {"outcome": "failed", "cause": explained(error, path)}
    return {"outcome": "passed"}


def main(path, events, deadline):
    def note(**event):
        with open(events, "a") as file:
            print(json.dumps(event), file=file)

    faulthandler.enable()
    begun = {json.loads(line).get("test") for line in events.read_text().splitlines()}
    names = load(Path(__file__).parents[1] / "conftest.py")
    loaded = outcome_of(lambda: names.update(load(path)), path)
    if loaded["outcome"] != "passed":
        note(planned=[path.name], test=path.name, **loaded)
        return
    cases = cases_in(names)
    note(planned=list(cases))
    left = [name for name in cases if name not in begun]
    for name in left:
        print(f"\n=== {name}", file=sys.stderr)
        began = time.monotonic()
        left_s = deadline - began - 1  # so that this shows where it hangs before it is killed
        if left_s <= 0:
            return
        limit_s = left_s if name == left[-1] else min(left_s, max(_SURE_S, 0.6 * left_s))
        note(test=name)
        faulthandler.dump_traceback_later(limit_s, exit=True)  # with status 1
        outcome = outcome_of(lambda case=cases[name]: call(*case, names), path)
        is_usable = gpu_is_usable()
        if not is_usable and outcome["outcome"] != "failed":
            outcome = {"outcome": "failed", "cause": "it left the GPU unusable"}
        note(test=name, seconds=time.monotonic() - began, **outcome)
        if not is_usable:
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
