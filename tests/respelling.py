"""Write a program in other words that mean the same."""

import ast

MIRRORED = {
    ast.Eq: ast.Eq,
    ast.NotEq: ast.NotEq,
    ast.Lt: ast.Gt,
    ast.Gt: ast.Lt,
    ast.LtE: ast.GtE,
    ast.GtE: ast.LtE,
}
SECOND_PARAMETERS = {
    "tf.boolean_mask": "mask",
    "tf.cast": "dtype",
    "tf.concat": "axis",
    "tf.expand_dims": "axis",
    "tf.gather": "indices",
    "tf.reduce_max": "axis",
    "tf.reduce_mean": "axis",
    "tf.reduce_sum": "axis",
    "tf.reshape": "shape",
    "tf.stack": "axis",
}


def mirrored(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in MIRRORED:
            node.left, node.comparators = node.comparators[0], [node.left]
            node.ops = [MIRRORED[type(node.ops[0])]()]


def from_zero(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "range" and len(node.args) == 1:
            node.args.insert(0, ast.Constant(0))


def named_counts(tree):
    blocks = [node.body for node in ast.walk(tree) if isinstance(getattr(node, "body", None), list)]
    loops = [(block, loop) for block in blocks for loop in block if isinstance(loop, ast.For)]
    for index, (block, loop) in enumerate(loops):
        match loop.iter:
            case ast.Call(ast.Name("range"), [count]):
                block.insert(block.index(loop), ast.parse(f"count_{index} = {ast.unparse(count)}").body[0])
                loop.iter.args = [ast.Name(f"count_{index}")]


def other_keywords(tree):
    """A second argument gains its keyword, or loses it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and (name := SECOND_PARAMETERS.get(ast.unparse(node.func))):
            if len(node.args) == 2:
                node.keywords.insert(0, ast.keyword(name, node.args.pop()))
            elif len(node.args) == 1 and node.keywords and node.keywords[0].arg == name:
                node.args.append(node.keywords.pop(0).value)


def respelled(text):
    """By each way that changes it."""
    found = {}
    for way in (mirrored, from_zero, named_counts, other_keywords):
        tree = ast.parse(text)
        way(tree)
        if ast.unparse(tree) != ast.unparse(ast.parse(text)):
            found[way.__name__] = ast.unparse(tree) + "\n"
    return found
