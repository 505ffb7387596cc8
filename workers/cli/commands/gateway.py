"""`onceward gateway`."""

from activities.settings.file import require_settings
from workers.cli.options import Config
from workers.cli.running import async_command, new_app
from workers.gateway.intake.room import give_large_blocks_back
from workers.gateway.server import run_gateway
from workers.runtime.process import run_until_stopped

app = new_app()


@app.command()
@async_command
async def gateway(config: Config = None) -> None:
    """Run the server for providers' webhooks, the HTTP API and SMTP in."""
    give_large_blocks_back()
    await run_until_stopped("gateway", require_settings(config), run_gateway, lazy=True)
