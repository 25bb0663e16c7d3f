"""What the soak's clients do, and the model of what the export must then hold."""

import itertools
import os
import threading

FILE = "data"
BLOCK_SIZE = 32 * 1024


class Workload:
    """Each public loop runs on a thread of its own, with its own random numbers, until `stop` is set."""

    def __init__(self, directory):
        self.directory = directory
        self.stop = threading.Event()
        # Block 0 is for repeat_program().
        self.free_blocks = itertools.count(1)
        self.blocks = {}
        self.names = {FILE}
        self.runs = 0
        (directory / FILE).touch()

    def pause(self, dice):
        return not self.stop.wait(dice.uniform(0, 0.03))

    def stored(self, block, size):
        with (self.directory / FILE).open("rb") as file:
            return os.pread(file.fileno(), size, block * BLOCK_SIZE)

    def overwrite_blocks(self, dice, client, sizes):
        """Writes a block a few times and then leaves it alone, so that a late WRITE does lasting harm."""
        while self.pause(dice):
            block, size = next(self.free_blocks), dice.choice(sizes)
            writes_left = dice.randint(1, 4)
            while writes_left:
                data = dice.randbytes(size)
                may_land_late = client.write(block * BLOCK_SIZE, data)
                self.blocks[block] = data
                writes_left = max(writes_left - 1, may_land_late)
                self.pause(dice)

    def cycle_names(self, dice, client, prefix):
        """A call that runs twice either fails, or changes which names are left at the end."""
        for number in itertools.count():
            old, new = f"{prefix}-{number}-old", f"{prefix}-{number}-new"
            may_land_late = False
            for operation, *names in (client.create, old), (client.rename, old, new), (client.remove, new):
                self.pause(dice)
                may_land_late |= operation(*names)
            if may_land_late:
                client.create(new)  # for a late REMOVE to hit
                self.names.add(new)
            if self.stop.is_set():
                return

    def repeat_program(self, dice, start_client):
        """Runs whose calls have the same XIDs and arguments, apart from the end of the data."""
        size = dice.choice([1024, BLOCK_SIZE])
        while not self.stop.wait(dice.uniform(0, 0.2)):
            self.runs += 1
            with start_client() as client:
                client.create("lock")
                assert (self.directory / "lock").exists(), f"the CREATE of run {self.runs} succeeded and did not run"
                data = bytes(512) + dice.randbytes(size - 512)
                client.write(0, data)
                self.blocks[0] = data
                assert self.stored(0, size) == data, f"the WRITE of run {self.runs} succeeded and did not run"
                client.remove("lock")

    def check(self):
        wrong = [block for block, data in self.blocks.items() if self.stored(block, len(data)) != data]
        assert not wrong, f"{len(wrong)} blocks lack their last acknowledged WRITE, such as {wrong[:5]}"
        names = set(os.listdir(self.directory))
        assert names == self.names, f"names too many: {names - self.names}; missing: {self.names - names}"
