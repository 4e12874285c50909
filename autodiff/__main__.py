"""Run an unchanged JAX script, and the libraries under it, with planned derivatives."""

import argparse
import os
import runpy
import sys
from functools import cache

from autodiff.jax import fallback, install
from autodiff.tracing.errors import is_our_file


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


def _main() -> None:
    options = _parse()
    if options.explain:
        fallback.listeners.append(cache(lambda text: print(text, file=sys.stderr)))
    install()
    try:
        if options.module:
            runpy.run_module(options.target, run_name="__main__", alter_sys=True)
        else:
            if not sys.flags.safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(options.target))
            runpy.run_path(options.target, run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and (is_our_file(file := frames.tb_frame.f_code.co_filename) or file == "<frozen runpy>"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


if __name__ == "__main__":
    _main()
