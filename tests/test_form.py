"""Layout, comments and the names of variables leave a plan the same, and other spellings pull the same levers.

`FIXTURES=1000 pytest tests/test_form.py` tries every fixture.
"""

import ast
import os
import random

import libcst as cst
import pytest
import replay
from record_plans import observe
from respelling import respelled

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Setting
from tfmigrate.commands import explanations
from tfmigrate.levers import all_levers
from tfmigrate.source import file

MISLEADING = [
    "# x[-1] - 1",
    "# line_buffering=True",
    "# @tf.function",
    "# range(n - 1, -1, -1)",
    "# .numpy()",
]
NAME_FIELDS = {ast.Name: "id", ast.arg: "arg", ast.FunctionDef: "name"}
UNMARKED = [program for program in replay.PROGRAMS if "tfmigrate:" not in program.read_text()]
SAMPLE = random.Random(0).sample(UNMARKED, min(int(os.environ.get("FIXTURES", 24)), len(UNMARKED)))


class Respaced(cst.CSTTransformer):
    def __init__(self, choose):
        self.choose = choose

    def space(self):
        return cst.SimpleWhitespace(" " * self.choose.randint(0, 2))

    def visit_FormattedString(self, node):
        return False

    def leave_Comma(self, original, node):
        return node.with_changes(whitespace_before=self.space(), whitespace_after=self.space())

    def leave_BinaryOperation(self, original, node):
        operator = node.operator.with_changes(whitespace_before=self.space(), whitespace_after=self.space())
        if self.choose.random() < 0.5:
            return node.with_changes(operator=operator)
        opening = cst.LeftParen(cst.ParenthesizedWhitespace(indent=True))
        return node.with_changes(operator=operator, lpar=[opening], rpar=[cst.RightParen()])

    def leave_TrailingWhitespace(self, original, node):
        comment = cst.Comment(self.choose.choice(MISLEADING))
        return node.with_changes(comment=comment) if self.choose.random() < 0.4 else node


def renamed(tree):
    """Every variable that no keyword, attribute or string could refer to."""
    nodes = list(ast.walk(tree))
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    for node in nodes:
        fields = ("attr", "name", "asname", "value", *(["arg"] if isinstance(node, ast.keyword) else []))
        names -= {text for field in fields if isinstance(text := getattr(node, field, None), str)}
    new = {name: f"v{index}" for index, name in enumerate(sorted(names - {"self", "cls", "_"}))}
    for node in nodes:
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [new.get(name, name) for name in node.names]
        elif isinstance(node, ast.Name | ast.arg):
            field = NAME_FIELDS[type(node)]
            setattr(node, field, new.get(getattr(node, field), getattr(node, field)))
    return tree


def disguised(text, seed):
    plain = ast.unparse(renamed(ast.parse(text))) + "\n"
    return cst.parse_module(plain).visit(Respaced(random.Random(seed))).code


def nameless(text):
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.names = ["_"] * len(node.names)
        elif type(node) in NAME_FIELDS:
            setattr(node, NAME_FIELDS[type(node)], "_")
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = "_"
    return ast.unparse(tree)


def plans(text):
    module = Module(file.decode(replay.ENTRY, text.encode()))
    analysis = Analysis(Project([module]), Observations())
    found = []
    for node in ast.walk(module.tree):
        if isinstance(node, ast.For | ast.While):
            region = Region(analysis, module.scope_of(node), node)
        elif isinstance(node, ast.FunctionDef):
            region = Region(analysis, module.scope_of(node.body[0]))
        else:
            continue
        for plan in replay.variants_of(region, Setting(entry_scripts=(replay.ENTRY,))):
            found += sorted({finding.rule for finding in plan.findings})
            found += map(nameless, plan.texts.values())
    return "\n".join(found)


@pytest.mark.parametrize("program", SAMPLE, ids=lambda program: program.stem)
def test_a_disguised_program_gets_the_same_plans(program):
    text = program.read_text()
    assert plans(disguised(text, program.stem)) == plans(text)


RESPELLED = [
    pytest.param(lever.name, text, id=f"{lever.name}-{way}")
    for lever in all_levers()
    for example in lever.examples.fires
    for way, text in respelled(explanations.program(example)).items()
]


@pytest.mark.parametrize(("name", "text"), RESPELLED)
def test_a_respelled_example_pulls_its_lever(servers, name, text):
    analysis = replay.analysed({replay.ENTRY: text}, observe(text, servers))
    setting = Setting(entry_scripts=(replay.ENTRY,))
    plans = replay.variants_of(Region.find(analysis, "job.py::step"), setting)
    assert any(name in plan.pulled for plan in plans)
