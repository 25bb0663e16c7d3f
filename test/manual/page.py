"""The commands of a page of the manual, with the output that the page shows for them."""

import dataclasses
import re


@dataclasses.dataclass
class Command:
    text: str
    shown: list[str]

    def lacks(self, output, figures_vary):
        """The lines that the page shows and `output` does not have. `...` stands for anything."""
        def words(text):
            return r"\s+".join(r"\d\S*" if figures_vary and word[0].isdigit() else re.escape(word)
                               for word in text.split())

        return [line for line in self.shown
                if not re.search(rf"^\s*{'.*'.join(map(words, line.split('...')))}\s*$", output, re.M)]


def commands_of(page):
    """A command follows the prompt `# ` in a block of `console`, and includes its here-document."""
    commands = []
    for language, block in re.findall(r"^ *```(\w*)\n(.*?)^ *```", page, re.M | re.S):
        if language == "yaml":
            continue
        assert language == "console" and block.startswith("# "), f"this block has no prompt:\n{block}"
        for text, shown in re.findall(r"^# ([^\n]*<<'END'\n.*?^END|[^\n]*)\n(.*?)(?=^# |\Z)", block, re.M | re.S):
            commands.append(Command(text, shown.splitlines()))
    return commands
