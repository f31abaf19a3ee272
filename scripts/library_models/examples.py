"""One call of each function that has a model, as a line of examples.txt."""

import ast
import functools
from dataclasses import dataclass
from pathlib import Path

from . import public, samples

PATH = Path(__file__).with_name("examples.txt")


@dataclass(frozen=True)
class Example:
    """`name(arguments)`, and for a class perhaps a use of the instance: `(x)` or `.log_prob(x)`."""

    text: str

    @functools.cached_property
    def _calls(self):
        calls, node = [], ast.parse(self.text, mode="eval").body
        while not isinstance(node, ast.Name):
            if isinstance(node, ast.Call):
                calls.insert(0, node)
            node = node.func if isinstance(node, ast.Call) else node.value
        return calls

    @property
    def name(self):
        return self.text.partition("(")[0]

    @property
    def function(self):
        return public.find(self.name)

    @property
    def has_use(self):
        return len(self._calls) > 1

    @property
    def method(self):
        return getattr(self._calls[1].func, "attr", "__call__")

    @property
    def sample_names(self):
        return {node.id for node in ast.walk(self._calls[-1]) if isinstance(node, ast.Name)}

    def arguments(self, values, of_use=False):
        """The positional arguments and the keywords, made of these samples."""
        call = self._calls[of_use]
        collect = ast.copy_location(ast.Call(ast.Name("collect", ast.Load()), call.args, call.keywords), call)
        code = compile(ast.fix_missing_locations(ast.Expression(collect)), "<example>", "eval")
        return eval(code, samples.modules() | values | {"collect": lambda *a, **k: (a, k)})

    def call(self, values):
        positional, keywords = self.arguments(values)
        return self.function(*positional, **keywords)

    def use(self, instance, values):
        positional, keywords = self.arguments(values, of_use=True)
        return getattr(instance, self.method)(*positional, **keywords)


def read(path=PATH):
    lines = (line.strip() for line in path.read_text().splitlines())
    return [Example(line) for line in lines if line and not line.startswith("#")]


def write(examples):
    header = "# One call of each function whose model is derived. samples.py has the values.\n"
    PATH.write_text(header + "".join(sorted(f"{example.text}\n" for example in examples)))
