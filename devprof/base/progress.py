"""How the library tells a caller what it is doing. It never prints."""


class Progress:
    """Ignores everything; subclass it to show progress. Methods may be called from several threads."""

    def stage(self, target: str, text: str) -> None:
        """Reports that work on `target` has reached a new stage."""

    def advance(self, target: str, done: int, total: int, unit: str) -> None:
        """Reports progress within the stage. `unit` is `bytes`, `files` or `runs`."""

    def note(self, target: str, text: str) -> None:
        """Reports something that the user should see, such as a new host key."""

    def finish(self, target: str, text: str) -> None:
        """Reports that a job on `target` has ended."""

    def ask_password(self, prompt: str) -> str | None:
        """Asks the user for a secret. Returns None if nobody can be asked."""
        return None

    def confirm(self, question: str) -> bool | None:
        """Asks the user for a yes or a no, as for trusting a host key. Returns None if nobody can be asked."""
        return None


class Task:
    """A `Progress` bound to one target. It remembers the stage, for error messages."""

    def __init__(self, target: str, progress: Progress | None = None) -> None:
        self.target = target
        self.progress = progress or Progress()
        self.current = "setup"

    def stage(self, name: str, text: str) -> None:
        self.current = name
        self.progress.stage(self.target, text)

    def advance(self, done: int, total: int, unit: str) -> None:
        self.progress.advance(self.target, done, total, unit)

    def note(self, text: str) -> None:
        self.progress.note(self.target, text)
