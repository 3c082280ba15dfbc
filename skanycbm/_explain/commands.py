"""The commands and lines of Python with which a report's reader goes on."""

import shlex
from typing import TYPE_CHECKING

from skanycbm._editing.edits.files import edit_files
from skanycbm._explain import folder

if TYPE_CHECKING:
    from skanycbm._explain.report import Story

HERE = "in the folder that holds this report"


def for_cause(story: "Story", name: str) -> list[tuple[str, str]]:
    """Each one's purpose, and its code."""
    model, line = story.plan.model, story.plan.command_line
    file = edit_files(story.findings.edits).get(name)
    if line is not None and story.is_saved and file is not None:
        arguments = f"{line} --edits {shlex.quote(file)}"
        return [
            (f"To check it on more inputs, or in CI, run {HERE}:", f"skanycbm check {arguments}"),
            ("If it should not matter, fix the model:", f"skanycbm fix {arguments} --out ../fixed"),
        ]
    arguments = ", ".join(["net", "inputs", f"explanation.edits[{name!r}]", *story.plan.keywords])
    fix = "If it should not matter, fix the model:", f"fix = skanycbm.fix_model({arguments})"
    if model.module is None:
        fix = "If it should not matter, train again with these versions added:", "check.versions"
    return [("To check it on more inputs:", f"check = skanycbm.check_model({arguments})"), fix]


def next_steps(story: "Story") -> list[tuple[str, str]]:
    """None for a model without layers."""
    if story.plan.network is None:
        return []
    where = f"Run these {HERE}."
    if not story.is_saved:
        where = "Call explain_model with path=, and run these in the folder that it writes."
    steps = [
        (where, ""),
        ("Check a concept's name in a browser, rename it, or teach a new one:", "skanycbm teach ."),
    ]
    if story.bottleneck is not None:
        record = next(folder.input_records(story.plan.inputs.exhibits, story.answers))
        review = f"skanycbm review {folder.MODEL} {folder.LAYERS} --texts {folder.INPUTS}"
        review += " --image-column picture" if "picture" in record else ""
        review += " --y-column true_class" if "true_class" in record else ""
        steps.append(("Correct a concept in a browser, and see the answer change:", review))
    probe = f"skanycbm probe {folder.LAYERS} --out probing"
    return [*steps, ("Test how well each saved layer holds each concept:", probe)]
