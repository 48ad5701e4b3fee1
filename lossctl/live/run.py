"""`lossctl run`: record, and then judge."""

import filecmp
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lossctl.core import cleanup
from lossctl.core.codes import Code
from lossctl.core.diagnostics import error, note
from lossctl.core.words import listed
from lossctl.live.judge import Verdict, judge
from lossctl.live.launch import Ending, command_for, launch
from lossctl.live.training import Outcome


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Makes a folder for the probe's records, which is removed however lossctl ends."""
    folder = Path(tempfile.mkdtemp(prefix="lossctl-")).absolute()
    with cleanup.undone_by(lambda: shutil.rmtree(folder, ignore_errors=True)):
        yield folder


def _changed_since(backups: Path) -> list[str]:
    """Drops the backups of the files that are still the same, and returns the names of the rest."""
    names = []
    for backup in sorted(filter(Path.is_file, backups.rglob("*"))):
        name = backup.relative_to(backups)
        # A backup's name is its file's path from the working folder on, or else from the root.
        originals = filter(Path.is_file, (backups.parent / name, backups.anchor / name))
        if any(filecmp.cmp(backup, original, shallow=False) for original in originals):
            backup.unlink()
        else:
            names.append(str(name))
    if not names:
        shutil.rmtree(backups, ignore_errors=True)
    return names


def _outcome(ending: Ending) -> Outcome:
    """Says how the script came to an end, by its exit status and any signal."""
    if ending.signal:
        return Outcome.LEFT
    if ending.status is None:
        return Outcome.STOPPED
    return Outcome.FAILED if ending.status else Outcome.FINISHED


def run(
    args: Sequence[str], batches: int | None, keep: str | None, strict: bool, output_to_stderr: bool
) -> tuple[Verdict, int]:
    """Runs a command under the probe, and returns the verdict on it and lossctl's exit status."""
    command = command_for(args)
    if keep:
        Path(keep).mkdir(parents=True, exist_ok=True)
    backups = Path(f"lossctl-backup-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}").resolve()
    with scratch_folder() as folder:
        ending = launch(command, folder, batches, backups, output_to_stderr)
        verdict = judge(folder, Path(keep) if keep else None, strict, _outcome(ending))
    verdict = verdict._replace(script_exit=ending.status)
    remarks = [*ending.remarks, *_settle_backups(backups, ending), *_remarks_on_the_stop(args, ending)]
    verdict.diagnostics.extend(note(Code.SKIPPED, remark) for remark in remarks)
    if ending.signal:
        return verdict, 128 + ending.signal  # as a shell reports it
    if verdict.at_level("error"):
        return verdict, 1
    if ending.status:
        problem = f"the script failed with status {ending.status}, for no reason that lossctl can see in a loss"
    elif not verdict.calls and not verdict.gaps:
        problem = "the script ended before it reached a loss of torch.nn or a backward pass"
    else:
        return verdict, 0
    verdict.diagnostics.append(error(Code.USAGE, problem))
    return verdict, 2


def _settle_backups(backups: Path, ending: Ending) -> list[str]:
    """Removes the backups that nobody needs, and returns a sentence on the rest, if any are left."""
    if ending.status == 0:  # it ran to its end, so what it saved is what its user wants
        shutil.rmtree(backups, ignore_errors=True)
    elif names := _changed_since(backups):
        return [f"the script changed or removed {listed(names, most=5)}; copy them back from {backups.name}"]
    return []


def _remarks_on_the_stop(args: Sequence[str], ending: Ending) -> list[str]:
    """Says how to avoid a stop that the user may not have expected: in a test suite, or with a misplaced --batches."""
    is_a_suite = any("pytest" in arg for arg in args[:3])  # as far as in `python -m pytest`
    if ending.status is not None or not (is_a_suite or "--batches" in args):
        return []
    left_out = "any later tests were not run" if is_a_suite else "options after the script's name go to the script"
    return [f"{left_out}; lossctl run --batches all … lets it finish"]
