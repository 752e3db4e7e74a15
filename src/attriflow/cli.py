"""The command line's options and its entry point. Each subcommand is the `main` of its module in `commands/`.

That module is imported only when its command runs, so that `--help` is instant.
"""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias

from attriflow import __version__
from attriflow.declarations.task import TEXT_TASKS
from attriflow.errors import AttriflowError, describe_os_error

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
_TRACKING_URI_HELP = "default: MLFLOW_TRACKING_URI, else results/mlflow.db"
_REHEARSE_HELP = "run a handful of examples and one seed, and project the full study's cost"


def _span(text: str) -> tuple[int, int]:
    start, colon, end = text.partition(":")
    if not (colon and start.isdecimal() and end.isdecimal()):
        raise argparse.ArgumentTypeError("write it as START:END, in characters from 0, as in 10:24")
    return int(start), int(end)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="attriflow", description="Find out which attribution method to trust.")
    parser.add_argument("--version", action="version", version=f"attriflow {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    _add_running_commands(commands)
    _add_explain_command(commands)
    _add_config_commands(commands)
    _add_result_commands(commands)
    return parser


def _add_command(commands: Commands, name: str, summary: str) -> argparse.ArgumentParser:
    return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)


def _add_running_commands(commands: Commands) -> None:
    """Add the commands that start, watch and stop a study."""
    run = _add_command(commands, "run", "Run a study. Further options go to Snakemake.")
    run.add_argument(
        "config", nargs="?", type=Path, help="by default ./study.yaml if there is one, else the default study"
    )
    run.add_argument("--rehearse", action="store_true", help=_REHEARSE_HELP)

    launch = _add_command(
        commands, "launch", "Check studies, then run each, on SLURM if there is one. Further options go to Snakemake."
    )
    launch.epilog = "With `--executor local`, the jobs run on this machine even if it has SLURM."
    launch.add_argument("configs", nargs="+", type=Path, metavar="CONFIG")
    launch.add_argument("--rehearse", action="store_true", help=_REHEARSE_HELP)
    launch.add_argument("--detach", action="store_true", help="go on in the background, without a terminal")

    for name, summary in (
        ("status", "Show what is done, running, queued and failed, and the time still needed."),
        ("report", "Write a report of what has finished so far, also while the study runs."),
        ("cancel", "Stop a study and its jobs. Finished jobs are kept."),
    ):
        subparser = _add_command(commands, name, summary)
        subparser.add_argument(
            "config", nargs="?", type=Path, help="by default, every study that was run in this folder"
        )
        if name != "cancel":
            subparser.add_argument("--rehearse", action="store_true", help="the rehearsal, and not the full study")


def _add_explain_command(commands: Commands) -> None:
    explain = _add_command(commands, "explain", "Explain texts or images with one model.")
    explain.add_argument("--model", required=True, help="a Hub id, a folder or a PEFT adapter")
    explain.add_argument("--task", choices=TEXT_TASKS, help="default: the checkpoint's own; with --labels, classify")
    explain.add_argument("--adapter", metavar="DIR", help="a PEFT adapter for the model")
    explain.add_argument("--prompt", help=r"for decoders, with {text} or named {fields}; \n is a line break")
    explain.add_argument("--system", help="for decoders, a system message")
    explain.add_argument("--labels", metavar="A,B", help="the label words, with commas between them")
    explain.add_argument("--no-chat-template", action="store_true", help="use the prompt as plain text")
    explain.add_argument("--method", default="omenn", help="see `attriflow list` (default: omenn)")
    explain.add_argument("--option", action="append", default=[], metavar="KEY=VALUE", help="an option of the method")
    explain.add_argument(
        "--plugin", action="append", default=[], type=Path, metavar="FILE", help="a file with your method"
    )
    explain.add_argument("--target", help="a label or a class index (default: the predicted class)")
    inputs = explain.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--text", nargs="+", action="extend", help="texts to explain")
    inputs.add_argument("--input", type=Path, metavar="FILE", help="a table of texts, or a .txt file with one a line")
    inputs.add_argument("--image", nargs="+", action="extend", metavar="PATH", help="images to explain")
    inputs.add_argument(
        "--pair", nargs=2, action="append", metavar="TEXT", help="two texts, as for NLI or a similarity"
    )
    inputs.add_argument(
        "--field", action="append", metavar="NAME=TEXT", help="one field, or passage, of a single input"
    )
    inputs.add_argument("--chat", type=Path, metavar="FILE", help="a JSON list of messages")
    explain.add_argument(
        "--column",
        action="append",
        metavar="NAME",
        help="a column of --input (default: the prompt's or the task's fields, or text)",
    )
    explain.add_argument("--messages-column", metavar="NAME", help="the column of --input that holds chats")
    explain.add_argument(
        "--unit", choices=["token", "word", "sentence", "passage"], default="word", help="what gets a score"
    )
    explain.add_argument("--only", action="append", metavar="FIELD", help="score this field, and keep the others fixed")
    generated = explain.add_argument_group("responses", "For a generated text, or an extracted answer.")
    generated.add_argument("--generate", action="store_true", help="explain the model's own greedy response")
    generated.add_argument("--response", metavar="TEXT", help="explain this response; mind its leading space")
    generated.add_argument("--span", type=_span, metavar="START:END", help="explain these characters of the response")
    generated.add_argument("--split", choices=["sentence", "word", "token"], help="also explain each of these parts")
    generated.add_argument("--foil", metavar="TEXT", help="explain the first token that differs from this response")
    generated.add_argument("--response-column", metavar="NAME", help="the column of --input that holds responses")
    generated.add_argument("--foil-column", metavar="NAME", help="the column of --input that holds foils")
    explain.add_argument(
        "--max-new-tokens", type=int, default=64, metavar="N", help="of a generated response (default: 64)"
    )
    explain.add_argument("--json", action="store_true", help="print one JSON object a line")
    explain.add_argument("--html", type=Path, metavar="FILE", help="write a self-contained page")
    explain.add_argument("--csv", type=Path, metavar="FILE", help="write a table with one row for each score")
    explain.add_argument("--latex", type=Path, metavar="FILE", help="write the coloured texts as LaTeX")
    explain.add_argument("--seed", type=int, default=0)
    explain.add_argument("--batch-size", type=int)
    explain.add_argument("--device", help="cpu or cuda (default: CUDA where there is one)")
    explain.add_argument("--dtype", help="float32 (default), float64, bfloat16 or float16")
    explain.add_argument("--revision", help="a commit or tag on the Hub")
    explain.add_argument("--trust-remote-code", action="store_true", help="run code that ships with the model")


def _add_config_commands(commands: Commands) -> None:
    """Add the commands that help to write a config."""
    init = _add_command(commands, "init", "Write a config to start from.")
    init.add_argument("path", nargs="?", type=Path, default=Path("study.yaml"), help="default: study.yaml")

    check = _add_command(commands, "check", "Say what a study lacks, and how many jobs it has.")
    check.add_argument("config", type=Path)
    check.add_argument("--accept", action="store_true", help="keep the results that older code or libraries have made")

    listing = _add_command(commands, "list", "Show the methods and metrics, and what each fits.")
    listing.add_argument("config", nargs="?", type=Path, help="also show this study's plug-ins")


def _add_result_commands(commands: Commands) -> None:
    """Add the commands that use a finished study's results, in its folder, its archive or MLflow."""
    rerun = _add_command(
        commands, "rerun", "Rebuild one tracked run in a new folder, and compare it with the original."
    )
    rerun.add_argument("run_id", metavar="RUN_ID", help="an MLflow run: a model's, or one method's below it")
    rerun.add_argument("--tracking-uri", metavar="URI", help=_TRACKING_URI_HELP)
    rerun.add_argument("--output", type=Path, metavar="DIR", help="default: reruns/RUN_ID")
    rerun.add_argument("--tracked-adapter", action="store_true", help="use the tracked weights instead of training")
    rerun.add_argument(
        "--tracked-data", action="store_true", help="use the tracked splits even if the local file is there"
    )
    rerun.add_argument("--trust-code", action="store_true", help="run tracked plug-ins and a model's own code")
    rerun.add_argument(
        "--tolerance", type=float, default=1e-4, help="the largest difference that matches (default: 1e-4)"
    )

    runs = _add_command(commands, "runs", "List the MLflow runs, with the ids that `rerun` takes.")
    runs.add_argument("config", nargs="?", type=Path, help="by default, every study in the store")
    runs.add_argument("--all", action="store_true", help="also those that later runs have replaced")
    runs.add_argument("--tracking-uri", metavar="URI", help=_TRACKING_URI_HELP)

    compare = _add_command(
        commands, "compare", "Show what differs between two studies, and which numbers moved beyond noise."
    )
    compare.epilog = "It exits with 0 if the results agree, with 1 if they do not, and with 2 after an error."
    for name in "ab":
        compare.add_argument(
            name, type=Path, metavar=name.upper(), help="a study's folder, archive or table of results"
        )
    compare.add_argument("--csv", type=Path, metavar="FILE", help="write a row for each mean")

    export = _add_command(
        commands, "export", "Write a finished study's archive, from which others can check and repeat it."
    )
    export.add_argument("config", nargs="?", type=Path, help="by default, the study that was run in this folder")
    export.add_argument("--output", type=Path, metavar="FILE.zip", required=True, help="or FILE.csv, for the means")
    export.add_argument("--anonymous", action="store_true", help="leave out users, hosts, paths and commits")
    export.add_argument("--with-texts", action="store_true", help="add the data and the explanations")
    export.add_argument("--with-weights", action="store_true", help="add the trained weights")
    export.add_argument(
        "--with-file", action="append", default=[], type=Path, metavar="FILE", help="add a file that a plug-in reads"
    )

    verify = _add_command(
        commands, "verify", "Check an archive's hashes, and compute its tables again from its values."
    )
    verify.add_argument("archive", type=Path, metavar="FILE.zip", help="or the folder that it was unpacked in")

    ui = _add_command(commands, "ui", "Open MLflow's UI on this project's store, also after the project has moved.")
    ui.add_argument("--tracking-uri", metavar="URI", help=_TRACKING_URI_HELP)
    ui.add_argument("--port", type=int, default=5000, help="default: 5000")


def _split_off_snakemake(words: list[str]) -> tuple[list[str], list[str]]:
    """Split a command line into (attriflow's arguments, the arguments to pass on to Snakemake).

    Only `run` and `launch` have the latter, after their config files. argparse cannot do this, since it would take the
    values of Snakemake's options for ours.
    """
    if words[:1] not in (["run"], ["launch"]) or words[1:2] in (["-h"], ["--help"]):
        return words, []
    flags = [flag for flag in ("--rehearse", "--detach") if flag in words]
    command, *after_command = (word for word in words if word not in flags)
    candidates = after_command[:1] if command == "run" else after_command
    configs = list(takewhile(lambda word: not word.startswith("-"), candidates))
    return [command, *configs, *flags], after_command[len(configs) :]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status. An expected error is printed as one message, and gives 2."""
    our_words, snakemake_words = _split_off_snakemake(list(sys.argv[1:] if argv is None else argv))
    arguments = build_parser().parse_args(our_words)
    arguments.snakemake = snakemake_words
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal in an ASCII locale must not end the run.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
            return import_module(f"attriflow.commands.{arguments.command}").main(arguments)
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python would fail again when it flushes the output on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (AttriflowError, OSError) as error:
        print(f"Error: {describe_os_error(error) if isinstance(error, OSError) else error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
