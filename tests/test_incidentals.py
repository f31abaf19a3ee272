"""Which differences between the texts of two runs count, with no run made."""

import time

import pytest

from tfmigrate.trial import end_texts, printed
from tfmigrate.trial.agreement import Agreement, Sides, without
from tfmigrate.trial.end_texts import Text

NOW = int(time.time())
BAR = "\rtrain:  {}%|██  | {}/9 [00:01<00:02, {}, loss=[0.5]]"
ALIKE = {
    "log prefix": ("2026-12-31 23:59:59,999 INFO n 6", "2027-01-01 00:00:00,004 INFO n 6"),
    "absl": ("I1231 23:59:59.9 1402 train.py:45] n 6", "I0101 00:00:00.1 977 train.py:48] n 6"),
    "iso": ("2027-01-01T10:00:00.123456,6", "2027-01-01T10:00:07.000001,6"),
    "dated folder": ("runs/2027_01_01_10_00_59/a 6", "runs/2027_01_01_10_01_02/a 6"),
    "seconds since 1970": (f"{NOW}.25 {NOW}000 6", f"{NOW + 9}.5 {NOW + 9}123 6"),
    "temporary": ("/tmp/t/3/tmp/tmpa_9xk2mz/a 6", "/tmp/t/14/tmp/tmp07qqwert/a 6"),
    "identifier": ("id 3f2a9c0d77be41aa 6", "id 90817263aabbccdd 6"),
    "rates": ("812 samples/s, 3.5 GB, n 6", "9100 samples/s, 3.9 GB, n 6"),
    "tqdm": (
        BAR.format(0, 0, "?it/s") + BAR.format(30, 3, " 1.2s/it") + "n 6\n",
        BAR.format(0, 0, "?it/s") + "n 6\n",
    ),
    "keras": ("\r1/9 ━ 3s 9ms/step\b\b\b\r9/9 ━━ 1s 9ms/step - n: 6", "\r9/9 ━━ 0s 800us/step - n: 6"),
    "native": ("a\nn 6", "a\nE0000 00:00:17.1  20 alarm.cc:73] \n****\n[Compiling f] Very slow?\n****\nn 6"),
    "traceback": (
        '  File "a.py", line 3, in f\n    step(x)\nn 6',
        '  File "a.py", line 5, in f\n    g(x)\nn 6',
    ),
    "near zero": ("1.5\n1.000e-07\nn 6", "1.5\n3.000e-07\nn 6"),
}


def difference(want, got, repeats=(), chatter=()):
    texts = Sides(want, got, repeats=repeats).each(lambda text: Text(text, None, text))
    return end_texts.compare("stderr", texts, chatter, 1e-4).difference


@pytest.mark.parametrize(("want", "got"), ALIKE.values(), ids=ALIKE)
def test_what_is_incidental_hides_no_result(want, got):
    assert difference(want, got) is None
    assert difference(want, "0".join(got.rsplit("6", 1)))


def test_what_tensorflow_logs_is_left_out():
    retracing = "WARNING:tensorflow:5 out of the last 5 calls\nsee the guide"
    assert difference("n 6\n", f"{retracing}\nn 6\n", chatter=[retracing]) is None


def test_a_column_that_differs_between_two_runs_of_the_original_hides_no_other():
    want, repeat = "name,took,n\nab,0.4,5\ncd,0.4,6\n", "name,took,n\nxy,1.5,5\nz9,0.4,6\n"
    assert difference(want, "name,took,n\nqq,0.1,5\nrr,0.1,6\n", [repeat]) is None
    assert difference(want, "name,took,n\nqq,0.1,5\nrr,0.1,0\n", [repeat])


@pytest.mark.parametrize("count", [6, 0])
def test_a_random_name_that_twice_had_the_same_letters_hides_nothing(count):
    def text(name, count):
        return Text(own := f'{{"id": "run-{name}", "count": {count}}}', None, own)

    texts = Sides(text("57450e", 6), text("96605d", count), [text("139f71", count)], [text("90e32e", 6)])
    found = end_texts.compare("a.json", texts, (), 1e-4)
    assert '"count": 0' in found.difference if count == 0 else found == without("a.json", "unrepeatable")


def test_the_lists_of_one_json_file_are_told_apart():
    text = '{{\n"took": [\n{},\n0.4\n],\n"loss": [\n{},\n0.4\n]}}'
    assert difference(text.format(0.4, 2.5), text.format(0.1, 2.5), [text.format(1.5, 2.5)]) is None
    assert difference(text.format(0.4, 2.5), text.format(0.1, 9.5), [text.format(1.5, 2.5)])


def test_the_end_of_a_long_text_is_compared_and_its_middle_is_named(tmp_path):
    def text(middle, last):
        rows = ("-" * 999 + "\n") * 2100
        (tmp_path / "log").write_text(f"{rows}n {middle}\n{rows}n {last}\n")
        return Text.read(tmp_path / "log")

    assert (
        "'n 0' in place of 'n 6'"
        in end_texts.compare("log", Sides(text(6, 6), text(6, 0)), (), 1e-4).difference
    )
    assert end_texts.compare("log", Sides(text(6, 6), text(0, 6)), (), 1e-4) == without("log", "too large")
    assert end_texts.compare("log", Sides(text(6, 6), text(6, 6)), (), 1e-4) == Agreement()


def test_a_compilers_message_in_a_call_leaves_no_blank_line():
    message = (
        "I0000 00:00:17.0   168 subprocess_compilation.cc:349] ptxas warning : Registers are spilled\n\n"
    )
    assert printed.without_logs(f"a\n{message}b\n\n") == "a\nb\n\n"


@pytest.mark.parametrize(
    "line", ["2027-01-01 10:00:00,004 INFO n 6", "I0101 00:00:00.1 977 train.py:48] n 6"]
)
def test_a_blank_line_after_the_programs_own_log_still_counts(line):
    assert printed.without_logs(f"a\n{line}\n\nb\n") == "a\n\nb\n"
