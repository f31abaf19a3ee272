"""`steps_per_execution` is offered only where nothing acts on each batch."""

import textwrap

import pytest
import replay

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.observed import Observations, compile_calls
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.region import KerasSteps
from tfmigrate.plan import batch_callbacks
from tfmigrate.source import file

PROGRAM = """
    import keras
    from tracker import Tracker

    class Epochs(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            print(logs)

    class Batches(Epochs):
        def on_train_batch_end(self, batch, logs=None):
            print(logs)

    stop = keras.callbacks.EarlyStopping()
    more = [stop]
    model = keras.Sequential()
    model.compile("sgd", "mse", run_eagerly=True)
    {fit}
"""


@pytest.mark.parametrize(
    ("fit", "expected"),
    [
        ("model.fit(data)", True),
        ("model.fit(data, callbacks=[stop, Epochs(), keras.callbacks.ModelCheckpoint('a.keras')])", True),
        ("model.fit(data, callbacks=more)", True),
        ("more.append(Batches()); model.fit(data, callbacks=more)", False),
        ("model.fit(data, callbacks=[Batches()])", False),
        ("model.fit(data, callbacks=[Tracker()])", False),
        ("model.fit(data, callbacks=[keras.callbacks.TerminateOnNaN()])", False),
        ("model.fit(data, callbacks=[keras.callbacks.ModelCheckpoint('a.keras', save_freq=5)])", False),
        ("model.fit(data, callbacks=[keras.callbacks.LambdaCallback(on_batch_end=print)])", False),
        ("model.fit(data, steps_per_epoch=10)", False),
        ("model.train_on_batch(data)", False),
    ],
)
def test_what_needs_each_batch(fit, expected):
    module = Module(file.decode(replay.ENTRY, textwrap.dedent(PROGRAM.format(fit=fit)).encode()))
    analysis = Analysis(Project([module]), Observations())
    steps = KerasSteps.of(analysis, module, next(iter(compile_calls(module))))
    assert batch_callbacks.can_be_grouped(steps) is expected
