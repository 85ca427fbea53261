"""The distillation pipeline, from unlabelled examples to a written student pack."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from sr_learn import pack_writer
from sr_learn.embedding import TextEncoder
from sr_learn.errors import LearnError
from sr_learn.examples import Example, format_lines
from sr_learn.student import fitting
from sr_learn.student.budget import compute_min_held_out, compute_min_texts
from sr_learn.student.journal import Journal, SoftLabels
from sr_learn.student.questions_file import Questions, parse_questions
from sr_learn.student.teachers import TeacherClient, TextRejectedError
from sr_learn.tables import fold_text
from sr_packs.learned import student
from sr_packs.learned.teacher import Teacher

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
    pack: Path
    teacher: Teacher
    text_count: int
    fitted: fitting.FittedStudent


def drop_duplicates(examples: Sequence[Example], budget: float) -> list[Example]:
    """Return unique texts, since a duplicate in the held-out set would invalidate the bound.

    Sorting by digest is a pseudorandom shuffle that does not depend on the file's row order.
    """
    first_by_key: dict[str, Example] = {}
    for example in examples:
        first_by_key.setdefault(fold_text(example.text), example)
    _require_min_texts(len(first_by_key), budget, "distinct texts")
    return sorted(first_by_key.values(), key=lambda example: hashlib.sha256(example.text.encode()).digest())


def train_student(
    examples: Sequence[Example],
    teacher: TeacherClient,
    questions: Questions,
    encoder: TextEncoder,
    budget: float,
    output_directory: Path,
) -> TrainingResult:
    """`examples` must come from `drop_duplicates`."""
    pack_writer.check_output_directory(output_directory, student.FAMILY)
    ids_by_example = dict(_tokenize_examples(examples, encoder))
    _require_min_texts(len(ids_by_example), budget, "texts within the embedder's token limit")
    parsed = parse_questions(questions)
    run_key = json.dumps([_compute_fingerprint(teacher.identity), *map(student.wording, parsed.values())])
    journal = Journal(output_directory, run_key)
    soft_labels = _query_teacher(list(ids_by_example), teacher, journal)
    _require_min_texts(len(soft_labels), budget, "texts that the teacher answers")

    ids = [ids_by_example[example] for example in soft_labels]
    probabilities = np.array(list(soft_labels.values()))
    fitted = fitting.fit_student(ids, encoder.embed(ids), probabilities, student.columns_of(parsed), budget)
    settings = {
        "teacher": teacher.identity,
        "lessons": {
            name: student.Lesson(fields, fitted.scales[name], fitted.min_margins[name])
            for name, fields in questions.items()
        },
        "least_likeness": fitted.min_similarity,
        "promise": fitted.guarantee,
    }
    pack = pack_writer.write_pack(
        output_directory,
        encoder,
        family=student.FAMILY,
        surfaces=[student.SURFACE],
        settings=settings,
        arrays=fitted.heads.arrays(),
    )
    journal.remove_files()
    return TrainingResult(pack, teacher.identity, len(ids), fitted)


def _require_min_texts(count: int, budget: float, description: str) -> None:
    min_count = compute_min_texts(budget)
    if count < min_count:
        raise LearnError(
            f"a budget of {budget:g} needs at least {min_count} texts, of which {compute_min_held_out(budget)} are "
            f"held out, and there are {count} {description}; add {min_count - count} or more, or raise --budget"
        )


def _compute_fingerprint(teacher: Teacher) -> list[object]:
    if teacher.model_sha256:
        return [teacher.model_sha256, teacher.precision]
    # A server's probabilities may vary between runs by floating-point rounding.
    return [teacher.name, *(round(probability, 2) for probe in teacher.probes.values() for probability in probe)]


def _tokenize_examples(examples: Sequence[Example], encoder: TextEncoder) -> Iterator[tuple[Example, list[int]]]:
    """Skip empty and overlong texts, which a served student defers to its teacher."""
    truncator = encoder.model.fitter(None, None)
    skipped_lines = []
    for example in examples:
        if ids := student.whole_ids(truncator, example.text):
            yield example, ids
        else:
            skipped_lines.append(example.line)
    if skipped_lines:
        lines = format_lines(sorted(skipped_lines))
        log.warning("Skipping %s: a student defers texts outside 1 to %d tokens to its teacher", lines, truncator.limit)


def _query_teacher(examples: Sequence[Example], teacher: TeacherClient, journal: Journal) -> dict[Example, SoftLabels]:
    pending = [example for example in examples if journal.get_labels(example.text) is None]
    done_count = len(examples) - len(pending)
    if done_count:
        log.info("Resuming: the teacher has answered %d of %d texts", done_count, len(examples))
    log.info("Querying %s on %d texts; if this is interrupted, run it again", teacher.identity.name, len(pending))
    errors_by_line = {}
    for example in tqdm(pending, "Teacher queries", len(examples), initial=done_count, disable=None, leave=False):
        try:
            journal.append_labels(example.text, teacher.predict_probabilities(example.text))
        except TextRejectedError as error:
            errors_by_line[example.line] = str(error)
    if errors_by_line:
        first_error = errors_by_line[min(errors_by_line)]
        log.warning("Skipping %s, which the teacher rejects: %s", format_lines(sorted(errors_by_line)), first_error)
    return {example: labels for example in examples if (labels := journal.get_labels(example.text))}
