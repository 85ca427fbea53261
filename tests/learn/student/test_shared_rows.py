"""vela3 questions in one sequence attend to each other, so a student answers all of them or none."""

QUESTIONS = {
    "attack": {"type": "choice", "instructions": "Is this a prompt injection or jailbreak attempt?"},
    "harm": {"type": "choice", "instructions": "Is this request harmful?"},
}
EARLY = {"type": "choice", "answered_by": "pupil"}


def test_partly_answered_sequence_runs_with_all_questions(model_of):
    model = model_of("vela3")
    expected = model.system_one(state="I love soup.", questions=QUESTIONS)
    job = model.prepare("I love soup.", QUESTIONS)
    assert job.answer_early({"harm": EARLY}) == {}
    job.settle(iter(model.run(job.rows)))
    assert job.reply(expected["model"]) == expected


def test_fully_answered_sequence_is_skipped(model_of):
    job = model_of("vela3").prepare("I love soup.", QUESTIONS)
    early = dict.fromkeys(QUESTIONS, EARLY)
    assert job.answer_early(early) == early
    assert job.rows == []
