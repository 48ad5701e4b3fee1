"""Rewrites the parts of the docs that come from the program: python docs/generate.py

These are the output under each `$ command` in a console block, the two reference pages, and the pictures.
The tests fail when any of them is out of date.
"""

import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from unittest import mock

from rich.console import Console
from rich.text import Text

from lossctl.cli.main import run
from lossctl.core.catalogue import CATALOGUE
from lossctl.losses.listing import LISTED
from lossctl.report.explain import facts_of_code, facts_of_loss

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*.md")]
MARK = "<!-- Below this line, docs/generate.py writes the page. -->\n"
PICTURES = {
    "table.svg": "lossctl ce examples/logits.csv examples/labels.csv",
    "mistake.svg": "lossctl ce examples/probs.csv",
}


def output_of(command):
    """Returns what the command prints, on standard output and standard error together."""
    needs_a_process = re.search(r"[|<>;&*$`]|^(?!lossctl )|^lossctl run ", command)
    with chdir(ROOT), mock.patch.dict(os.environ, COLUMNS="80"):
        os.environ.pop("FORCE_COLOR", None)
        return _in_a_shell(command) if needs_a_process else _in_this_process(command)


def _in_a_shell(command):
    script = f'lossctl() {{ {shlex.quote(sys.executable)} -m lossctl "$@"; }}; exec 2>&1; {command}'
    return subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, input=b"").stdout.decode()


def _in_this_process(command):
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with mock.patch.multiple(sys, stdin=io.TextIOWrapper(io.BytesIO()), stdout=output, stderr=output):
        run(shlex.split(command, comments=True)[1:])
    return output.buffer.getvalue().decode()


def _session(match):
    if "lossctl run" in match[1] and not find_spec("torch"):
        return match[0]
    commands = re.findall(r"^\$ (.*)$", match[1], re.MULTILINE)
    return "```console\n" + "".join(f"$ {command}\n{output_of(command)}" for command in commands) + "```"


def _entry(title, facts):
    def shown(name, fact):
        if name in ("wrong", "right") and len(fact) > 150:
            return f"see `lossctl explain {title}`"
        return f"`{fact}`" if name in ("formula", "example", "wrong", "right", "PyTorch", "options") else fact

    lines = [f"- **{name[0].upper()}{name[1:]}:** {shown(name, fact)}\n" for name, fact in facts.items()]
    return f"\n### {title}\n\n{''.join(lines)}"


def _losses():
    return "".join(
        f"\n## {task}\n" + "".join(_entry(f"{loss.name}: {loss.title}", facts_of_loss(loss)) for loss in losses)
        for task, losses in groupby(LISTED, lambda loss: loss.family.value)
    )


def _codes():
    return "".join(_entry(code, facts_of_code(entry)) for code, entry in CATALOGUE.items())


def current(page):
    text = re.sub(r"```console\n(.*?)```", _session, page.read_text("utf-8"), flags=re.DOTALL)
    reference = {"losses.md": _losses, "diagnostics.md": _codes}.get(page.name)
    return text.partition(MARK)[0] + MARK + reference() if reference else text


def on_a_terminal(command):
    """What the command shows in an 80-column terminal, with its colours."""
    import pty

    ours, theirs = pty.openpty()
    environment = {"PATH": os.environ["PATH"], "TERM": "xterm", "COLUMNS": "80", "PYTHONUTF8": "1"}
    arguments = [sys.executable, "-m", *shlex.split(command)]
    with subprocess.Popen(arguments, cwd=ROOT, env=environment, stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        try:
            while more := os.read(ours, 4096):
                shown += more
        except OSError:  # how Linux ends a terminal's output
            pass
    os.close(ours)
    return shown.decode().replace("\r", "").rstrip()


def picture(command):
    console = Console(file=io.StringIO(), record=True, width=80)
    console.print(Text(f"$ {command}", "bold"), Text.from_ansi(on_a_terminal(command)), sep="\n")
    svg = console.export_svg(title="", unique_id="lossctl").replace("<svg ", '<svg xml:space="preserve" ', 1)
    return re.sub(r"@font-face \{.*?\}\s*", "", svg, flags=re.DOTALL)  # it would fetch a font from the web


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current(page), "utf-8")
    for name, command in PICTURES.items():
        (ROOT / "docs" / name).write_text(picture(command), "utf-8")
