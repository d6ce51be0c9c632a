"""Any number of distinct messages, from a folder of labelled mail or from synthetic mail."""

from pathlib import Path

from harness import synthetic


class Corpus:
    def __init__(self, folder=None):
        self._mail = [
            (label, synthetic.message(label == "spam", n))
            for n in range(5000)
            for label in ("spam", "ham")
        ]
        if folder:
            paths = sorted(
                (p for p in Path(folder).glob("*/**/*") if p.is_file()),
                key=lambda p: (p.name[::-1], p),
            )
            labelled = ((path.relative_to(folder).parts[0], path) for path in paths)
            self._mail = [
                (label, path.read_bytes()) for label, path in labelled if label in ("spam", "ham")
            ]
        assert self._mail, f"{folder} must hold spam/ and ham/, with one message a file"

    def __getitem__(self, number):
        """Past the end the mail repeats, each time with another identity."""
        label, raw = self._mail[number % len(self._mail)]
        lap = number // len(self._mail)
        return label, b"Message-ID: <%d.%d@example.org>\n" % (lap, number) + raw if lap else raw

    def messages(self, numbers):
        return [self[number][1] for number in numbers]

    def write(self, root, numbers):
        for number in numbers:
            label, raw = self[number]
            synthetic.deliver(root / label, raw, number)
        return root
