"""The `serve` command: the proxy."""

from typing import Any
from urllib.parse import urlsplit

import click

from cacheplan.cli import output
from cacheplan.cli.proxy_options import proxy_config, proxy_options
from cacheplan.errors import SettingsError


@click.command("serve")
@click.option("--port", metavar="PORT", type=click.IntRange(0, 65535), default=8484, help="0 takes a free one.")
@proxy_options
@click.option("--workers", metavar="N", type=click.IntRange(1, 64), default=1, help="Processes. Several need --store.")
@click.option("--host", metavar="ADDRESS", default="127.0.0.1", help="Where to listen.")
@click.option("--allow-host", metavar="NAME", multiple=True, help="Another name that clients may call the proxy by.")
@click.option("--allow-origin", metavar="URL", multiple=True, help="A web page that may call the proxy.")
def command(
    port: int, workers: int, host: str, allow_host: tuple[str, ...], allow_origin: tuple[str, ...], **given: Any
) -> None:
    """Plan the calls of any client that is pointed at this proxy.

    It holds no key: each client sends its own. Its figures are at /cacheplan/.
    """
    from cacheplan.proxy.admission import Admission
    from cacheplan.proxy.routing import OWN_PATH
    from cacheplan.proxy.server import listen, url_of
    from cacheplan.proxy.workers import log_to_stderr, serve

    if workers > 1 and given["store"] in (None, "", "memory"):
        raise SettingsError("workers must share their state: add --store sqlite:///cacheplan.db, or a Redis URL")
    admission = Admission.of([*allow_host, f"[{host}]" if ":" in host else host], allow_origin)
    config = proxy_config(admission=admission, **given)
    upstream = urlsplit(config.upstreams.only)
    if upstream.port == port and upstream.hostname in ("localhost", "127.0.0.1", host):
        raise SettingsError("--upstream is the proxy's own address; choose another --port")
    try:
        listener = listen(host, port)
    except OSError as error:
        raise SettingsError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    url = url_of(listener)

    def announce() -> None:
        output.say(f"Listening on {url}, for {config.upstreams.only or 'Anthropic, OpenAI and Gemini'}")
        output.say(f"Spend and saving: {url}{OWN_PATH}/")

    log_to_stderr()
    serve(config, listener, workers, announce)
