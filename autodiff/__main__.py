"""Run an unchanged JAX script, and the libraries under it, with planned derivatives."""

import argparse
import os
import runpy
import sys
import types
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def _parse() -> argparse.Namespace:
    usage = "%(prog)s [--explain] (SCRIPT | -m MODULE) [ARGUMENTS ...]"
    parser = argparse.ArgumentParser("python -m autodiff", usage, __doc__, allow_abbrev=False)
    parser.add_argument("--explain", action="store_true", help="print each plan once, on standard error")
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("target", metavar="SCRIPT or MODULE")
    # All that follows the target is the target's, whatever it looks like.
    own = next((at for at, word in enumerate(sys.argv[1:], 2) if not word.startswith("-")), len(sys.argv))
    options = parser.parse_args(sys.argv[1:own])
    if not options.module and not os.path.exists(options.target):
        parser.error(f"can't open file {options.target!r}: no such file or directory")
    sys.argv = [options.target, *sys.argv[own:]]
    return options


class _InstallOnImport:
    """Waits for the script to import JAX. Before that it may set variables that JAX reads then, as JAX_ENABLE_X64."""

    def __init__(self, explain: bool) -> None:
        self._explain = explain

    def find_spec(self, name: str, path: Sequence[str] | None, _target: Any = None) -> ModuleSpec | None:
        if name not in ("jax", "autodiff"):
            return None
        sys.meta_path.remove(self)
        spec: Any = find_spec(name)
        load = spec.loader.exec_module

        def load_and_install(module: types.ModuleType) -> None:
            load(module)
            import_module("autodiff.jax").install()
            if self._explain:
                import_module("autodiff.jax.fallback").listeners.append(cache(partial(print, file=sys.stderr)))

        spec.loader.exec_module = load_and_install
        return spec  # type: ignore[no-any-return]


def _run(options: argparse.Namespace) -> None:
    script = Path(options.target).absolute()
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if options.module else str(script.resolve().parent)
    # An uninstalled clone is found from its own folder only.
    sys.path.append(str(Path(__file__).parents[1]))
    sys.meta_path.insert(0, _InstallOnImport(options.explain))
    if options.module:
        runpy.run_module(options.target, run_name="__main__", alter_sys=True)
    elif script.suffix in (".pyc", ".pyz", ".zip") or script.is_dir():
        runpy.run_path(str(script), run_name="__main__")
    else:
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        main.__file__ = str(script)
        exec(compile(script.read_bytes(), script, "exec"), vars(main))


def _main() -> None:
    if __package__:
        # Finding this file has imported JAX, too early. So start afresh, with the same flags, from the file alone.
        flags = sys.orig_argv[1 : -len(sys.argv) - 1]
        os.execv(sys.executable, [sys.executable, *flags, __file__, *sys.argv[1:]])
    try:
        _run(_parse())
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename in (__file__, "<frozen runpy>"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


if __name__ == "__main__":
    _main()
