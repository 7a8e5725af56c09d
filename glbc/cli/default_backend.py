"""`glbc default-backend`: answers 404 to everything but its health check."""

import os
from collections.abc import Sequence

from aiohttp import web

from glbc.errors import SetupError
from glbc.settings import Parser

# Google's proxies keep a connection for 600 s. A backend that closes it sooner causes 502s.
_KEEP_ALIVE = 620.0


def main(argv: Sequence[str]) -> int:
    parser = Parser(
        prog="glbc default-backend",
        description="Answer 200 at /healthz, and 404 to every other request.",
    )
    parser.add_argument("--port", type=int, default=8080, help="the port (default: 8080)")
    parser.add_argument(
        "--address",
        default="0.0.0.0" if "KUBERNETES_SERVICE_HOST" in os.environ else "127.0.0.1",
        help="the address to listen on (default: all in a pod, otherwise 127.0.0.1)",
    )
    flags = parser.parse_args(argv)
    app = web.Application()
    app.router.add_get("/healthz", _healthy)
    try:
        # aiohttp itself answers 404 where no route matches, and repeats nothing of the request.
        web.run_app(
            app,
            host=flags.address,
            port=flags.port,
            keepalive_timeout=_KEEP_ALIVE,
            shutdown_timeout=5,
            access_log=None,
            print=None,
        )
    except (OSError, OverflowError) as error:
        raise SetupError(f"cannot listen on {flags.address}:{flags.port}: {error}") from None
    return 0


async def _healthy(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")
