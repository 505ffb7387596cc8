"""`onceward send`: its options. The modules beside this one send one request, or a file."""

from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli.commands.send.file import send_file
from workers.cli.commands.send.single import preview_one, read_request, send_one
from workers.cli.options import Config, Json
from workers.cli.running import async_command, new_app
from workers.operations.sending import drafts
from workers.operations.sending.checks import require_sound_settings
from workers.operations.sending.files import RequestFile

app = new_app()


def _option(text: str, metavar: str | None = None, **limits: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=False, **limits)


@app.command()
@async_command
async def send(
    request: Annotated[
        str | None, typer.Argument(metavar="[JSON]", help="One request; - for standard input")
    ] = None,
    file: Annotated[
        Path | None, _option("Many, as CSV or JSON Lines; - for a pipe", "FILE")
    ] = None,
    source: Annotated[str | None, _option("The calling service", "NAME")] = None,
    key: Annotated[str | None, _option("Names the event; a repeat sends nothing", "TEXT")] = None,
    purpose: Annotated[str | None, _option("Such as login-code", "NAME")] = None,
    channel: Annotated[str | None, _option("email, sms, push, chat or webhook", "NAME")] = None,
    to: Annotated[str | None, _option("The recipient", "ADDRESS")] = None,
    subject: Annotated[str | None, _option("An email's subject", "TEXT")] = None,
    title: Annotated[str | None, _option("A push notification's title", "TEXT")] = None,
    text: Annotated[str | None, _option("The message", "TEXT")] = None,
    text_file: Annotated[Path | None, _option("The same, from a file", "FILE")] = None,
    html: Annotated[str | None, _option("An email's HTML", "TEXT")] = None,
    html_file: Annotated[Path | None, _option("The same, from a file", "FILE")] = None,
    attach: Annotated[list[Path] | None, _option("May be repeated", "FILE")] = None,
    cc: Annotated[list[str] | None, _option("May be repeated", "ADDRESS")] = None,
    bcc: Annotated[list[str] | None, _option("May be repeated", "ADDRESS")] = None,
    reply_to: Annotated[str | None, _option("Where replies go", "ADDRESS")] = None,
    content: Annotated[str | None, _option("Any other fields of the content", "JSON")] = None,
    template: Annotated[str | None, _option("Render the content from this", "NAME")] = None,
    locale: Annotated[str | None, _option("The template's language, such as fr-CA", "TAG")] = None,
    var: Annotated[list[str] | None, _option("A template's variable", "NAME=VALUE")] = None,
    priority: Annotated[str | None, _option("critical, normal or bulk [normal]", "NAME")] = None,
    sender: Annotated[str | None, _option("[the only one permitted]", "NAME")] = None,
    batch: Annotated[str | None, _option("Groups a run, for status --batch", "NAME")] = None,
    customer: Annotated[str | None, _option("Your opaque id for the customer", "ID")] = None,
    summary: Annotated[str | None, _option("For operators; not encrypted", "TEXT")] = None,
    send_at: Annotated[str | None, _option("Such as 2027-01-31T09:00:00Z", "TIME")] = None,
    expires_at: Annotated[str | None, _option("Never send after this", "TIME")] = None,
    track_for: Annotated[float | None, _option("Collect evidence this long", "SECONDS")] = None,
    supersedes: Annotated[str | None, _option("Cancel older ones with this label", "LABEL")] = None,
    timezone: Annotated[str | None, _option("The recipient's, for quiet hours", "ZONE")] = None,
    fallback: Annotated[
        str | None, _option("A message by another channel or sender", "JSON")
    ] = None,
    require_approval: Annotated[
        bool, typer.Option("--require-approval", help="Park it until an operator approves")
    ] = False,
    wait: Annotated[float, _option("For the outcome [30]", "SECONDS", min=0, max=86400)] = 30,
    column: Annotated[
        list[str] | None, _option("Read a field or variable from a CSV column", "NAME=HEADING")
    ] = None,
    ignore: Annotated[
        list[str] | None, _option("Leave out this CSV column; '*' for all unused", "HEADING")
    ] = None,
    encoding: Annotated[str, _option("Of --file [utf-8]", "NAME")] = "utf-8",
    concurrency: Annotated[int, _option("Starts at a time [50]", "N", min=1, max=1000)] = 50,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and preview only")] = False,
    config: Config = None,
    json: Json = False,
) -> None:
    """Send one notification and print its outcome, or submit a file of them.

    With --file, options are defaults for every row, and --key is a pattern over columns, such as
    '2027-01/{customer}'.
    """
    if file and request:
        raise typer.BadParameter("give a JSON request or --file, not both")
    if (column or ignore) and not file:
        raise typer.BadParameter("--column and --ignore go with --file")
    if dry_run:
        require_sound_settings(config)

    message = drafts.present(
        subject=subject,
        title=title,
        text=drafts.body("text", text, text_file),
        html=drafts.body("html", html, html_file),
        attachments=[drafts.attachment(path) for path in attach or ()],
        cc=cc,
        bcc=bcc,
        reply_to=reply_to,
        template=template,
        locale=locale,
        variables=drafts.named_values("--var", var or ()),
    )
    if content is not None:
        message = drafts.joined(drafts.json_object(content, "content"), message)
    options = drafts.present(
        source=source,
        key=key,
        purpose=purpose,
        channel=channel,
        to=to,
        content=message,
        priority=priority,
        sender=sender,
        batch=batch,
        customer=customer,
        summary=summary,
        send_at=send_at,
        expires_at=expires_at,
        track_for=track_for,
        supersedes=supersedes,
        timezone=timezone,
        fallback=fallback and drafts.json_object(fallback, "fallback"),
        require_approval=require_approval or None,
    )
    if file:
        mapped = drafts.named_values("--column", column or ())
        given = RequestFile(file, options, encoding, ignore or (), mapped)
        raise typer.Exit(
            await send_file(given, config, dry_run=dry_run, concurrency=concurrency, json=json)
        )
    one = read_request(request, options)
    if not dry_run:
        raise typer.Exit(await send_one(one, config, wait=wait, json=json))
    preview_one(one, config, json=json)
