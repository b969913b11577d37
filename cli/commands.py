"""Joins the commands, and turns their errors into one line and an exit status."""

from __future__ import annotations

import sys
import warnings

import click

from siftgpu.errors import SiftError

from . import colmap, devices, extract, hloc, legacy, match, terminal, view


@click.group(
    commands=[each.command for each in (colmap, devices, extract, hloc, match, view)],
    context_settings={"max_content_width": 100, "help_option_names": ["-h", "--help"]},
    epilog="SiftGPU's own flags work too: siftgpu -i IMAGE -o FILE ... (see siftgpu -help).",
)
@click.version_option(package_name="siftgpu", message="%(prog)s %(version)s")
def group() -> None:
    """Find and match SIFT features on the GPU."""


def run(words: list[str]) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
        try:
            if legacy.claims(words):
                status = legacy.run(words)
            else:
                status = int(group.main(words, "siftgpu", standalone_mode=False) or 0)
            sys.stdout.flush()  # so that a full disk is reported
            return status
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return error.exit_code
        except click.ClickException as error:
            terminal.error(" ".join(error.format_message().split()))
            return error.exit_code
        except BrokenPipeError:  # whoever read our output has had enough
            return 1
        except (SiftError, OSError) as error:
            terminal.error(str(error))
            return 1
        except MemoryError:
            terminal.error("the computer ran out of memory; try --max-size")
            return 1
        except click.Abort:
            raise KeyboardInterrupt from None
