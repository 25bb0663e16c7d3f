"""The commands of a page of the manual, with the output that the page shows for them."""

import dataclasses
import re


@dataclasses.dataclass
class Command:
    text: str
    shown: list[str]

    def lacks(self, output):
        """The lines that the page shows and `output` does not have. `...` stands for anything."""
        patterns = {line: ".*".join(r"\s+".join(map(re.escape, part.split())) for part in line.split("..."))
                    for line in self.shown}
        return [line for line, pattern in patterns.items() if not re.search(rf"^\s*{pattern}\s*$", output, re.M)]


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
