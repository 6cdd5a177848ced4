"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import sys
from collections.abc import Callable
from pathlib import Path

import typer

from torchface.cli import comparing, exporting, inspecting, library, matching, people, training
from torchface.cli.options import with_plugins
from torchface.cli.startup import with_torch
from torchface.cli.terminal import reporting

HELP_FLAGS = {"help_option_names": ["-h", "--help"]}
COMMANDS: dict[str, Callable[..., None]] = {
    "train": training.train,
    "evaluate": training.evaluate,
    "compare": comparing.compare,
    "identify": people.identify,
    "enroll": people.enroll,
    "forget": people.forget,
    "verify": matching.verify,
    "cluster": library.cluster,
    "find": library.find,
    "tag": library.tag,
    "export": exporting.export,
    "check": inspecting.check,
    "pca": inspecting.pca,
    "cache": inspecting.cache,
}
# These commands compute nothing with torch, so they do not wait for it.
WITHOUT_TORCH = {"find", "cache"}


def main(command: str | None = None) -> None:
    """Runs the `torchface` command, or only one of its commands, as the scripts do."""
    app = typer.Typer(
        help="Classical face recognition in PyTorch.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings=HELP_FLAGS,
    )
    for name in [command] if command else COMMANDS:
        run = with_plugins(COMMANDS[name])
        app.command(name, context_settings=HELP_FLAGS)(run if name in WITHOUT_TORCH else with_torch(run))
    with reporting():
        app(prog_name=f"python {Path(sys.argv[0]).name}" if command else "torchface")
