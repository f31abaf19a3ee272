"""A decoder that appends `int(token)` becomes one graph loop, or else keeps a graph for each token."""

import pytest

MODEL = """
    rng = np.random.default_rng(0)
    table, head = (tf.Variable(rng.normal(size=size).astype("float32")) for size in ((12, 6), (6, 12)))
    END = 5

    def model(ids):
        places = tf.cast(tf.range(ids.shape[1]), tf.float32)[:, None]
        return tf.sin(tf.cumsum(tf.gather(table, ids), 1) + places) @ head

    def generate(prompt, limit):
{body}

    lengths = (7, 1, 12, 2) if sys.argv[1:] else range(1, 9)
    for length in lengths:
        for limit in (0, 3, 15) if sys.argv[1:] else (10,):
            print(generate(rng.integers(0, 12, length).tolist(), limit))
"""
WHOLE = {
    "stops after the token": """
        tokens = list(prompt)
        for _ in range(limit):
            token = int(tf.argmax(model(tf.constant([tokens]))[0, -1]))
            tokens.append(token)
            if token == END:
                break
        return tokens
    """,
    "returns before it, from a window": """
        tokens = prompt + [1]
        while len(tokens) < limit:
            scores = model(tf.expand_dims(tokens[-4:], 0))[0, -1]
            chosen = tf.argmax(scores).numpy().item()
            if END == chosen:
                return tokens
            tokens.append(chosen)
        return tokens
    """,
    "has no name for it, and no stop": """
        out = [*prompt]
        for _ in range(0, limit):
            out.append(int(tf.argmax(model(tf.convert_to_tensor([out], dtype=tf.int64))[0, -1]).numpy()))
        return out[len(prompt):]
    """,
}
IN_PARTS = {
    "the caller's list grows": """
        tokens = prompt
        for _ in range(limit):
            token = int(tf.argmax(model(tf.constant([tokens]))[0, -1]))
            tokens.append(token)
        return prompt
    """,
    "the token is no position, and needs 64 bits": """
        tokens = list(prompt)
        for _ in range(limit):
            best = tf.argmax(model(tf.constant([tokens], tf.int64) % 12)[0, -1])
            token = int(best * 2**40 + 1)
            tokens.append(token)
        return tokens
    """,
    "Python reads the token": """
        tokens = list(prompt)
        for _ in range(limit):
            token = int(tf.argmax(model(tf.constant([tokens]))[0, -1]))
            if token in tokens[-2:]:
                break
            tokens.append(token)
        return tokens
    """,
}


@pytest.mark.parametrize("body", WHOLE.values(), ids=WHOLE)
def test_the_loop_is_in_the_graph(project, body):
    outcome = project.converts_faithfully(MODEL.format(body=body))
    (conversion,) = outcome.conversions
    assert any(step.endswith("in a tensor") for step in conversion.steps)
    assert "reduce_retracing=True" in project.read() and ".append(" not in project.read()


@pytest.mark.parametrize("body", IN_PARTS.values(), ids=IN_PARTS)
def test_a_list_that_python_needs_stays_one(project, body):
    project.converts_faithfully(MODEL.format(body=body))
    assert "tokens.append(token)" in project.read()
