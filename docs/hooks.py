"""MkDocs hooks."""


def on_page_markdown(markdown: str, **_: object) -> str:
    """A git host needs a formula's bar escaped inside a table, and MkDocs would print the backslash."""
    return markdown.replace("\\|", "|")
