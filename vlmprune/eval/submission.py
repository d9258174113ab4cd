"""VQAv2's test-dev, whose answers are not public: replies go into a file that its server on EvalAI scores."""

import json
from pathlib import Path

from vlmprune.core.definitions import TaskDefinition
from vlmprune.core.errors import UserError
from vlmprune.core.files import make_folder, write_text
from vlmprune.data.items import Source
from vlmprune.data.official_questions import VQA_QUESTIONS
from vlmprune.eval.metrics import Metric
from vlmprune.eval.task import Outputs, TaskOptions
from vlmprune.eval.vqa import VQA

SPLIT = "test-dev"


class Submission(VQA):
    """The server wants an entry for every question of the whole test set, of which test-dev is a quarter."""

    def check_questions(self, source: Source) -> None:
        if source.submission_ids is None:
            raise UserError(
                f"{source.name} comes without the ids that a submission must list. --submit takes vqav2/{SPLIT} in its "
                f"official layout, with {VQA_QUESTIONS.format('test2015')} from https://visualqa.org/download.html."
            )
        self.ids = source.submission_ids
        unused = set(map(str, self.ids))
        for key in (question.key for questions in source.questions() for question in questions):
            if key not in unused:
                raise UserError(
                    f"{source.name} has the question id '{key}' twice, or the whole test set lacks it. "
                    "Download both files of questions again."
                )
            unused.remove(key)

    def score(self, outputs: Outputs) -> dict[str, Metric]:
        return {}

    def write(self, outputs: Outputs, path: Path) -> None:
        answers = {int(q.key): answer for q, answer in zip(self.questions, self.parse(outputs), strict=True)}
        write_text(path, json.dumps([{"question_id": each, "answer": answers.get(each, "")} for each in self.ids]))


def destination(submit: str | Path, definition: TaskDefinition, options: TaskOptions) -> Path:
    """The file to write, once it is known that the run can end in one."""
    if definition.dataset != "vqav2":
        raise UserError("--submit writes a file for VQAv2's server. Use --task vqav2, or leave it out.")
    if options.limit is not None:
        raise UserError("A submission must answer every question. Leave out --limit.")
    path = Path(submit).expanduser()
    make_folder(path.parent)
    try:
        if path.exists() and not path.is_file():
            raise UserError(f"--submit takes a file's name, such as answers.json, but {path} is not a file.")
    except OSError as error:
        raise UserError(f"Cannot write to {path}: {error.strerror}. Choose another name.") from error
    return path
