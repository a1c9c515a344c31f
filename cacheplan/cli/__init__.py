"""The `cacheplan` command. Its modules import the library only once a command runs, so that help is instant."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from cacheplan.errors import CacheplanError, UnknownModelError
from cacheplan.simulations.reports.display import printable

_COMMANDS = ("audit", "check", "run", "serve", "simulate", "tune")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UnknownModelError as error:
            hint = "Settings go in a TOML file: see --settings."
            raise click.ClickException(printable(f"{error} {hint}")) from None
        except CacheplanError as error:
            raise click.ClickException(printable(str(error))) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            raise  # for click, which exits quietly and without flushing into the closed pipe
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{place}{error.strerror or error}")) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="cacheplan")
def main() -> None:
    """Lower an LLM bill with a proxy (run, serve), or read logs to see where it went (audit, simulate, tune).

    `check` tests the cache rules against a live API.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
