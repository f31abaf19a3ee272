"""Pieces of a step for the generated programs, each with the edges at which a graph may do otherwise than eager code.

A piece reads the table `x`, the Python number `k`, the flag `option` and the pass `n`, and sets `r`. Each `«a|b»` in it
is one choice among spellings.
"""

# A choice of spellings stays on one line.
# ruff: noqa: E501

from dataclasses import dataclass

SHAPES = ("no rows", "one row", "two rows", "41 rows", "one column")
DTYPES = ("float64", "int32")
VALUES = ("nan", "ties", "large")
NUMBERS = ("k is 1.0", "k is True", "k is huge", "k is 0", "k is negative")
OPTIONS = ("option", "option late")


@dataclass(frozen=True)
class Part:
    body: str
    edges: tuple
    setup: str = ""


ROWS = "«x.shape[0]|len(x)|tf.shape(x)[0]»"
SHARE = "«x.shape[0]|len(x)|tf.cast(tf.shape(x)[0], tf.float32)|float(len(x))»"
HITS = "hits = tf.cast(«x > -9|tf.abs(x) < 9|tf.equal(x, x)», tf.float32)\n"
# Of ten or of fifty, four in five hit at the edge, and another share in the run that is seen.
FIFTHS = "hits = tf.cast(tf.range(«10|50|35») % 5 < (4 if option else «2|5»), tf.float32) + 0 * tf.cast(x[0, 0], tf.float32)\n"
KERAS = "tf.keras.utils.set_random_seed(1)\n"
TRAIN = (
    "with tf.GradientTape() as tape:\n    r = tf.reduce_mean(tf.square({output} - 1.0)){extra}\n"
    "{optimizer}.apply_gradients(zip(tape.gradient(r, {weights}), {weights}))"
)

SIZES = [
    Part(f"r = tf.reduce_sum(x, axis=0)\nif {ROWS} «== 8|== 1|!= 8|< 3»:\n    r = r * 2", SHAPES),
    Part("r = tf.reduce_sum(x)\nif x.shape[«1|-1»] == 3:\n    r = r + tf.reduce_max(x[:, 2])", SHAPES),
    Part(
        "r = tf.reduce_sum(x)\nif «tf.shape(x)[0]|tf.size(x) // 3|tf.reduce_sum(tf.ones_like(x[:, 0]))» >= 5:\n"
        "    r = r + tf.reduce_sum(«x[4]|x[:5] * tf.ones([5, 1], x.dtype)|tf.linalg.inv(tf.eye(5) + 0.01 * x[:5] @ tf.transpose(x[:5]))"
        "|tf.nn.conv1d(x[None], tf.ones([5, x.shape[1], 1]), 1, 'VALID')|tf.nn.avg_pool1d(x[None], 5, 1, 'VALID')"
        "|tf.math.top_k(x[:, 0], 5).values|tf.slice(x, [0, 0], [5, 1])|tf.unstack(x)[4]|tf.ones([5, 3]) + x[:5]»)",
        SHAPES,
    ),
    Part(
        "state = tf.zeros(«[1, 1]|[1, 3]|[8, 3]|[]|x.shape»)\ngap = tf.constant(1.0)\nwhile gap > 0.01:\n"
        "    new = tf.tanh(0.3 * state + «x|x[:1]|tf.reduce_mean(x, axis=0)»)\n"
        "    gap = tf.reduce_max(tf.abs(new - state))\n    state = new\nr = state",
        SHAPES,
    ),
    Part(
        "r = «tf.zeros([3])|tf.zeros([1])|0.0|0|tf.zeros_like(x[0])»\n"
        "for «row in x:|i in range(len(x)):\n    row = x[i]|i, row in enumerate(x):|i in tf.range(tf.shape(x)[0]):\n    row = x[i]»\n"
        "    r = «r + row|tf.tanh(r + row)|r + tf.reduce_mean(row)|0.5 * r + row[-1]|r + row[2]|tf.maximum(row, r)»",
        (*SHAPES, *DTYPES),
    ),
    Part(
        "steps = []\nfor i in range(«1|2», len(x)):\n    steps.append(x[i] - x[i - «1|2»])\n"
        "r = «tf.stack(steps)|tf.add_n(steps)|sum(steps)|tf.reduce_mean(steps)|tf.concat(steps, 0)»",
        SHAPES,
    ),
    Part(
        "series = tf.transpose(x)\nwhile series.shape[1] < 30:\n"
        "    level = 0.5 * series[:, -1] + 0.3 * «series[:, -5]|series[:, 3]|tf.reduce_mean(series[:, -4:], axis=1)»\n"
        "    series = tf.concat([series, tf.tanh(level)[:, None]], axis=1)\nr = tf.reduce_sum(series)",
        SHAPES,
    ),
    Part(
        "kept = tf.boolean_mask(x, x[:, 0] > «0|-9»)\nr = tf.reduce_sum(kept)\nif «len(kept)|kept.shape[0]» «== 8|> 0»:\n    r = r + 1",
        SHAPES,
    ),
    Part(
        "memory = remember(x)\nr = tf.reduce_sum(tf.tanh(memory)) + tf.reduce_sum(x)\nif «memory.shape[0]|len(memory)» == 3:\n    r = r * 2",
        OPTIONS,
        "recent = [] if option else [tf.ones([])] * 3\n"
        "def remember(x):\n    recent.append(tf.cast(tf.reduce_mean(x), tf.float32))\n    return tf.stack(recent[-3:])",
    ),
    Part(f"r = «tf.squeeze(x)|tf.reshape(x, [{ROWS}, -1])|x[-2:]|x[1]|tf.reduce_max(x, axis=0)|tf.argmax(x)» * 2", SHAPES),
]  # fmt: skip

KINDS = [
    Part(
        "left, spent = tf.abs(tf.cast(x, tf.float32)) + 1, «0|0.0»\nwhile tf.reduce_sum(left) > 0.1:\n"
        "    left = left * 0.5\n    spent += «k|k * 3|k + 1|1»\nr = «spent|spent * k|spent % 7»",
        NUMBERS,
    ),
    Part("r = 0\nfor row in x:\n    if row[0] > 0:\n        r += k", (*NUMBERS, "no rows")),
    Part("r = tf.reduce_sum(x) * 0 + «tf.cast(k * (n + 1) * 4 % 7, x.dtype)|k // 2|k / 2|k ** 2 % 5»", NUMBERS),
    Part("r = «tf.constant(k)|tf.fill([2], k)|tf.convert_to_tensor([k, k])|tf.identity(k)»", NUMBERS),
    Part("r = tf.reduce_sum(x) * («2 if isinstance(k, int) else 3|2 if k is True else 3|len(str(k))»)", NUMBERS),
    Part("r = tf.reduce_sum(x[«k|:k|-k:|k - 1»])", (*NUMBERS, "one row")),
    Part("r = «x * 0.1|x / 3|x // 2|x * (n + 1)|x * k|x + 1e-9|x * (0.1 * n)|x ** 2|x % 3»", (*DTYPES, *NUMBERS)),
    Part("r = tf.cast(x, tf.int32) «// k|% k|* k|** k»", NUMBERS),
]  # fmt: skip

TWINS = [
    Part(
        "r = tf.cast(x, tf.float32) - tf.cast(np.«mean|max|min|sum|std|var|median|prod|argmax|linalg.norm»(«x|x.numpy()|x[1:].numpy()»), tf.float32)",
        (*DTYPES, *VALUES, "no rows", "one row"),
    ),
    Part(
        "r = tf.cast(np.«abs|sqrt|square|exp|sign|round|floor|cumsum|tanh»(«x|x.numpy()|x.numpy() / 2»), tf.float32) * 2",
        (*DTYPES, *VALUES),
    ),
    Part("r = tf.reduce_sum(x * «x.numpy().mean()|x.numpy().max()|x.numpy().sum()|x.numpy().std()»)", (*DTYPES, *VALUES, "no rows")),
    Part("r = x * «max|min»(«tf.reduce_mean(x), 0|0, tf.reduce_mean(x)|x[0, 0], x[-1, -1]|x[:, 0]»)", (*DTYPES, *VALUES, "no rows")),
    Part("r = x * «abs|int|round|float»(«tf.reduce_sum(x).numpy()|float(x[0, 0]) * 2.5»)", (*DTYPES, *VALUES)),
    Part("r = tf.reduce_sum(x * np.«mean|sum»(«x.numpy() > 0|x > 0»))", (*DTYPES, "no rows")),
    Part("r = «tf.maximum(0.0, x)|tf.nn.relu(x)|tf.clip_by_value(x, -1, 1)|x * tf.cast(x > 0, x.dtype)|tf.sort(x)|tf.argmin(x)"
         "|tf.sqrt(x * x - tf.abs(x) * tf.abs(x))|tf.math.cumsum(x)|tf.round(x / 2)|tf.sign(x)|tf.nn.softmax(x)|tf.where(x > 0, x, 0.0)»",
         (*VALUES, "no rows")),
]  # fmt: skip

THRESHOLDS = [
    Part(
        HITS + f"share = «tf.reduce_sum(hits, axis=0) / {SHARE}|tf.reduce_mean(hits, axis=0)»\n"
        "r = «tf.cast(share >= 1.0, tf.int32)|share == 1|tf.floor(share * 4)|tf.cast(share, tf.int32)|tf.where(share < 1, 5, 7)»",
        ("41 rows",),
    ),
    Part(
        HITS + f"share = «tf.reduce_sum(hits[:, 0]) / {SHARE}|tf.reduce_mean(hits[:, 0])»\nr = tf.reduce_sum(x)\n"
        "if «share|float(share)|share.numpy()» «== 1|>= 1.0|< 1»:\n    r = r + 5",
        ("41 rows",),
    ),
    Part(
        FIFTHS + "share = «tf.reduce_mean(hits)|tf.reduce_sum(hits) / hits.shape[0]|tf.divide(tf.reduce_sum(hits), len(hits))»\n"
        "r = tf.reduce_sum(x)\nif «share|float(share)|share.numpy()|share.numpy().item()|1 - float(share) + 0.6» «> |>= |<= |== »0.8:\n    r = r + 5",
        OPTIONS,
    ),
    Part(
        FIFTHS + "r = tf.reduce_sum(x) * 0 + tf.cast(«int(float(tf.reduce_mean(hits)) * 10)|passes(tf.reduce_sum(hits) / len(hits))"
        "|tf.math.ceil(tf.reduce_mean(hits) * 5)», x.dtype)",
        OPTIONS,
        "def passes(share, mark=0.8):\n    return share >= mark",
    ),
    Part("rate = 0.1 * (n + k)\nr = tf.reduce_sum(x) * (2 if rate «> 0.3|>= 0.7|== 0.5|< 0.6» else 3) * rate", NUMBERS),
    Part(
        "zones = tf.range(len(x)) % 3\n"
        "r = tf.stack([tf.reduce_«mean|sum|max»(tf.boolean_mask(x, zones == z), axis=0) for z in range(3)])",
        ("no rows", "one row", "two rows", "nan", *DTYPES),
    ),
]  # fmt: skip

SELECTED = [
    Part(
        TRAIN.format(output="x * w", extra="", optimizer="sgd", weights="[w]"),
        OPTIONS,
        "class Warmup(tf.keras.optimizers.schedules.LearningRateSchedule):\n    def __call__(self, step):\n"
        "        return «0.01 if step < 2 else 0.1|0.1 / (1 + int(step))|min(0.1, 0.02 * float(step))|0.1 * rng.uniform()»\n"
        "w = tf.Variable([0.5])\nsgd = tf.keras.optimizers.SGD(Warmup() if option else 0.1)",
    ),
    Part(
        TRAIN.format(output="dense(x)", extra=" + sum(dense.losses)", optimizer="updater", weights="dense.trainable_variables"),
        OPTIONS,
        KERAS + "def limited(w):\n    return «w / 2 if tf.norm(w) > 0.5 else w|w * float(tf.reduce_max(tf.abs(w)) < 9)|w * (1 + 0.1 * rng.uniform())»\n"
        "dense = tf.keras.layers.Dense(2, «kernel_constraint=limited|activation=limited|kernel_regularizer=(lambda w: tf.reduce_sum(limited(w)))»"
        " if option else None)\ndense.build([None, 3])\nupdater = tf.keras.optimizers.SGD(0.1)",
    ),
    Part(
        "r = tf.reduce_mean(«(fine if option else coarse)(x)|heads[option](x)|coarse(x) + (tf.reduce_sum(fine(x)) if option else 0)»)",
        OPTIONS,
        "coarse = tf.keras.layers.Dense(2, kernel_initializer='ones')\nfine = tf.keras.layers.Dense(4, kernel_initializer='ones')\n"
        "heads = {False: coarse, True: fine}",
    ),
    Part(
        "weights = [near, far] if option else [near]\n"
        + TRAIN.format(output="x * near + far", extra="", optimizer="(both if option else one)", weights="weights"),
        OPTIONS,
        "near, far = tf.Variable([0.5]), tf.Variable([0.1])\none, both = tf.keras.optimizers.Adam(0.1), tf.keras.optimizers.Adam(0.1)",
    ),
    Part(
        "if option:\n    tally.update_state(x)\nr = tf.reduce_sum(x) + (tally.result() if option else 0.0)",
        OPTIONS,
        "tally = tf.keras.metrics.«Mean|Sum»()",
    ),
    Part(
        "seeds = «tf.keras.random.SeedGenerator(7)|tf.keras.random.SeedGenerator(n)» if option else lasting\n"
        "r = tf.reduce_sum(x) + tf.keras.random.normal([2], seed=seeds)",
        OPTIONS,
        "lasting = tf.keras.random.SeedGenerator(3)",
    ),
    Part(
        "draws = «tf.random.Generator.from_seed(7)|tf.random.Generator.from_seed(n)» if option else source\n"
        "r = tf.reduce_sum(x) + draws.normal([2])",
        OPTIONS,
        "source = tf.random.Generator.from_seed(3)",
    ),
    Part(
        "with tf.GradientTape() as tape:\n    tape.watch(«probe.shift|[probe.shift]»)\n    cost = tf.reduce_mean(tf.square(«probe.moved(x)|x + probe.shift»))\n"
        "r = tape.gradient(cost, probe.shift, unconnected_gradients='zero') * (0.1 if option else 0.0)\nprobe.shift = probe.shift - r",
        OPTIONS,
        "class Probe:\n    def __init__(self):\n        self.shift = tf.zeros([1])\n"
        "    def moved(self, x):\n        return tf.tanh(x + self.shift)\nprobe = Probe()",
    ),
    Part(
        "r = tf.reduce_sum(x)\nfor i in range(3):\n    if option«| and i| or i == 2»:\n        «continue|break»\n"
        "    r = r + «extra[i]|tf.reduce_sum(x * extra[0])|float(extra.pop(0))|rng.uniform() * len(extra)»",
        ("option",),
        "extra = None if option else [0.5 * i for i in range(200)]",
    ),
    Part(
        "r = tf.reduce_mean(tf.image.resize(x[:, :, None], [4, 4], method=«'area'|'bicubic'|'lanczos3'|'nearest'» if option else 'bilinear'))",
        (*OPTIONS, "one row"),
    ),
    Part(
        "r = tf.reduce_sum(«tf.pad(x, [[2, 2], [0, 0]], 'REFLECT' if option else 'CONSTANT')"
        "|tf.norm(x, ord=2 if option else 'fro', axis=[0, 1])|tf.cumsum(x, exclusive=option, reverse=option)"
        "|tf.linalg.svd(x, compute_uv=False) if option else x|tf.unique(x[:, 0])[0] if option else x»)",
        (*OPTIONS, "two rows"),
    ),
]  # fmt: skip

FAMILIES = [SIZES, KINDS, TWINS, THRESHOLDS, SELECTED]
