"""A stand-in for the person who watches devprof."""

from devprof.base.progress import Progress


class RecordingProgress(Progress):
    """Keeps the `notes` and the `prompts`. It types the given answers, one for each prompt, and then no more."""

    def __init__(self, *answers):
        self.answers, self.prompts, self.notes = list(answers), [], []

    def ask_password(self, prompt):
        self.prompts.append(prompt)
        return self.answers.pop(0) if self.answers else None

    def note(self, target, text):
        self.notes.append(text)
