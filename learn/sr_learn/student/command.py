"""`sr-learn --teacher`, after argument parsing, and its final report."""

import argparse
import re
import shlex
from collections.abc import Iterator

from sr_commands.output import print_lines
from sr_learn.embedding import TextEncoder
from sr_learn.examples import read_examples
from sr_learn.student import pipeline, questions_file
from sr_learn.student.flags import DEFAULT_BUDGET, is_url
from sr_learn.student.remote_teacher import RemoteTeacher
from sr_learn.student.teachers import PackTeacher, TeacherClient
from sr_packs import store


def run_command(flags: argparse.Namespace) -> None:
    """Validates all inputs before the slow step, which is querying the teacher."""
    budget = flags.budget or DEFAULT_BUDGET
    questions = questions_file.read_for_student(flags.questions)
    examples = read_examples(flags.file, text_column=flags.text_column, label_column=None)
    texts = pipeline.drop_duplicates(examples, budget)
    teacher: TeacherClient
    if is_url(flags.teacher):
        teacher = RemoteTeacher(flags.teacher, flags.teacher_model, questions)
    else:
        teacher = PackTeacher(flags.teacher, questions, flags.threads)
    safe_name = re.sub(r"[^\w.-]+", "-", teacher.identity.name).strip(".-")
    output_directory = (flags.output or store.root() / f"{safe_name}-student").expanduser().resolve()
    encoder = TextEncoder(flags.embedder, flags.threads)
    result = pipeline.train_student(texts, teacher, questions, encoder, budget, output_directory)
    print_lines(_format_report(result, result.teacher.name if is_url(flags.teacher) else flags.teacher))


def _format_report(result: pipeline.TrainingResult, teacher: str) -> Iterator[str]:
    guarantee = result.fitted.guarantee
    yield f"Wrote {result.pack}, a student of {result.teacher.name}, from {result.text_count} texts."
    yield f"On the {guarantee.held_out} that were held out, it answers:"
    for name, fraction in result.fitted.answered.items():
        yield f"  {fraction:6.1%}  {name}"
    yield f"It differs from the teacher on {guarantee.differing / guarantee.held_out:.1%} of them."
    yield f"With 95% confidence that is at most {guarantee.bound:.2%}, and the budget is {100 * guarantee.budget:g}%."
    yield "\nPut it in front of its teacher:"
    yield f"  sr-serve {shlex.quote(teacher)} --student {shlex.quote(str(result.pack))}"
    yield "Or add this to the teacher's deployment in config.yaml:"
    yield f"  student: {result.pack}"
