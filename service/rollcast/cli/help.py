"""A command's help, in sections. Importing Rich to draw them would double its time."""

from typing import Any

from typer.core import TyperCommand, TyperOption


class SectionedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            text = getattr(parameter, "help", None) or ""
            if isinstance(parameter, TyperOption):
                title, term = parameter.rich_help_panel or "Options", _term(parameter)
                shown = parameter.show_default
                default = parameter.default if shown is True else shown
                text += f" [{default}]" if default else ""
            else:
                title, term = "Arguments", parameter.metavar or str(parameter.name).upper()
            sections.setdefault(title, []).append((term, text))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def _term(option: TyperOption) -> str:
    names = ", ".join(sorted(option.opts, key=len))
    return names if option.is_flag else f"{names} {option.metavar or 'VALUE'}"
