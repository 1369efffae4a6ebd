"""A stand-in for the person who watches devprof."""

from devprof.base.progress import Progress


class RecordingProgress(Progress):
    """Keeps the `notes` and the `prompts`. It types the given answers, one for each prompt, and then no more.

    `agrees` is its answer to each of the `questions`; None is that of nobody.
    """

    def __init__(self, *answers, agrees=None):
        self.answers, self.prompts, self.notes = list(answers), [], []
        self.agrees, self.questions = agrees, []

    def confirm(self, question):
        self.questions.append(question)
        return self.agrees

    def ask_password(self, prompt):
        self.prompts.append(prompt)
        return self.answers.pop(0) if self.answers else None

    def note(self, target, text):
        self.notes.append(text)
