"""Generates the command and configuration references from the code."""

import json
import re

from harness.programs import PROJECT
from mailfilter.cli.main import COMMANDS, command_parser
from mailfilter.config import OPTIONS, Settings

MARK = "<!-- Generated below by `make docs`. -->\n"


def _commands():
    sections = []
    for name in COMMANDS:
        parser = command_parser(name)
        usage = " ".join(
            f"{{}}{'...' * (a.nargs in ('*', '+'))}".format(a.metavar)
            for a in parser._actions
            if not a.option_strings
        )
        own = [a for a in parser._actions if a.dest not in (*OPTIONS, "help", "config")]
        rows = [
            f"| `{' '.join([*a.option_strings, a.metavar or '']).strip()}` | {a.help} |\n"
            for a in own
        ]
        shared = ", ".join(f"`{a.option_strings[0]}`" for a in parser._actions if a.dest in OPTIONS)
        example = re.sub(r"example:\s+", "", parser.epilog)
        sections.append(
            "\n##"
            f" {name}\n\n`{f'mailfilter {name} [FLAGS] {usage}'.strip()}`\n\n"
            f"{parser.description.strip()}\n\n```sh\n{example}\n```\n\n"
            + ("| Argument | Meaning |\n|---|---|\n" + "".join(rows) + "\n" if rows else "")
            + f"Settings: {shared}.\n"
        )
    return "".join(sections)


def _keys():
    rows = ["\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n"]
    for name, (kind, text) in OPTIONS.items():
        default = Settings._field_defaults[name]
        shown = json.dumps(f"{default:o}" if name == "socket_mode" else default)
        rows.append(
            f"| `{name}` | {kind.wanted} |"
            f" {'' if default in (None, '', ()) else f'`{shown}`'} |"
            f" {text} |\n"
        )
    return "".join(rows)


def pages():
    generated = {
        PROJECT / "docs/commands.md": _commands(),
        PROJECT / "docs/configuration.md": _keys(),
    }
    return {
        path: path.read_text().partition(MARK)[0] + MARK + text for path, text in generated.items()
    }


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content)
