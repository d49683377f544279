"""The command line. A command's module is loaded only when it is called."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from dcdask.errors import DcdaskError, DcdaskWarning, printable

# name: (function in this package, help)
_COMMANDS = {
    "Start here": {
        "demo": ("demo:demo", "Make small ROOT files, convert them and train on the batches."),
        "inspect": ("starting:inspect", "List a file's trees and columns."),
        "init": ("starting:init", "Write a starter pipeline for a file."),
        "import": ("importing:import_config", "Translate a weaver config or a DeepJetCore collection."),
        "check": ("starting:check", "Find what would fail in a conversion, and estimate its size."),
    },
    "Convert and use": {
        "convert": ("convert:convert", "Convert files into a store. The same command again resumes."),
        "info": ("convert:info", "Describe a store."),
        "report": ("report:report", "Write a page of plots and findings."),
        "predict": ("serving:predict", "Run an ONNX model, and write friend trees or a table."),
        "export": ("serving:export", "Write the preprocessing for production."),
    },
    "Farms": {
        "submit": ("farm:submit", "Run a conversion as a batch job."),
        "status": ("farm:status", "Show what is done, running and failed."),
        "cluster": ("farm:cluster", "Check a cluster file with one worker."),
    },
    "Look after a store": {
        "validate": ("upkeep:validate", "Check every byte, and repair."),
        "log": ("upkeep:log", "List the versions."),
        "tag": ("upkeep:tag", "Name a version."),
        "diff": ("upkeep:diff", "Compare two versions."),
        "remove": ("upkeep:remove", "Publish a version without some source files."),
        "gc": ("upkeep:gc", "Delete what no kept version needs."),
    },
}


def main(arguments: Sequence[str] | None = None) -> None:
    sys.exit(status_of(sys.argv[1:] if arguments is None else arguments))


def status_of(arguments: Sequence[str]) -> int:
    """Run a command. 0: done; 1: the data or the run failed; 2: the call or the pipeline is wrong."""
    import cyclopts

    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", DcdaskWarning)
            warnings.showwarning = _show_warning
            return _app()(list(arguments), exit_on_error=False) or 0
    except cyclopts.CycloptsError as error:
        if "--json" in arguments:
            from dcdask.cli.common import print_json

            print_json({"error": str(error), "exit_status": 2})
        return 2
    except DcdaskError as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt as interrupt:
        print("Interrupted. The same command again resumes.", file=sys.stderr)
        return 128 + (interrupt.args[0] if interrupt.args else signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush fails too
        return 128 + signal.SIGPIPE
    finally:
        signal.signal(signal.SIGTERM, before)


def _app() -> Any:
    import cyclopts

    import dcdask

    app = cyclopts.App(
        name="dcdask",
        help="From lists of files to training batches.",
        version=lambda: dcdask.__version__,
        default_parameter=cyclopts.Parameter(negative=(), show_default=False),
        help_format="plaintext",
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for place, (title, commands) in enumerate(_COMMANDS.items()):
        group = cyclopts.Group(title, sort_key=place)
        for order, (name, (function, text)) in enumerate(commands.items()):
            app.command(f"dcdask.cli.{function}", name=name, help=text, group=group, sort_key=order)
    return app


def _terminate(number: int, frame: object) -> None:
    raise KeyboardInterrupt(number)


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)
