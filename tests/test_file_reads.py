"""A file that a region reads may change between two calls, so no graph may keep what it held at the trace."""

READS = [
    "float(open('gain.txt').read())",
    "float(Path('gain.txt').read_text())",
    "json.load(open('gain.txt'))",
    "float(np.loadtxt('gain.txt'))",
    "np.load('gain.npy')[0]",
    "float(tf.io.gfile.GFile('gain.txt').read())",
    "tf.strings.to_number(tf.io.read_file('gain.txt'))",
    "float(os.path.getsize('gain.txt'))",
    "(2.0 if os.path.exists('flag') else 1.0)",
    "float(len(os.listdir('.')))",
    "float(len(glob.glob('f*')))",
    "float(os.pread(descriptor, 9, 0))",
    "settings.gain",
]
PROGRAM = """
import glob, json, os
from pathlib import Path

class Settings:
    @property
    def gain(self):
        with open('gain.txt') as file:
            return float(file.read())

def write(gain):
    Path('gain.txt').write_text(str(gain))
    np.save('gain.npy', np.float32([gain]))

write(1.0)
settings, descriptor = Settings(), os.open('gain.txt', os.O_RDONLY)
{functions}
for turn in range(4):
    if turn == 2 and sys.argv[1:]:
        write(2.25)
        Path('flag').touch()
{calls}
"""
FUNCTION = """
def step{number}(x):
    y = tf.tanh(x @ x) + x
    return tf.reduce_sum(tf.exp(y) * {read})
"""


def test_a_file_that_changes_only_in_another_run_is_read_at_every_call(project):
    functions = "".join(FUNCTION.format(number=number, read=read) for number, read in enumerate(READS))
    calls = "\n".join(f"    print({number}, step{number}(tf.eye(2)).numpy())" for number in range(len(READS)))
    outcome = project.converts_faithfully(PROGRAM.format(functions=functions, calls=calls))
    assert len(outcome.conversions) == len(READS)
