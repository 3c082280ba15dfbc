import pickle
from argparse import Namespace
from functools import partial

import pytest

from skanycbm import ConceptProbe, read_concepts
from skanycbm._cli.main import main
from skanycbm._cli.options import spell
from skanycbm._messages.wording import message_of, parameter


def test_an_error_keeps_its_parameters_through_a_pickle(tmp_path):
    (tmp_path / "labels.csv").write_text("size\n1\n2\nsep=\n")
    with pytest.raises(ValueError, match=r"pass na_values=\['sep='\] if") as caught:
        read_concepts(tmp_path / "labels.csv")
    message = message_of(pickle.loads(pickle.dumps(caught.value)))
    assert message == str(caught.value)
    assert "pass <na_values> if" in message.spelt(lambda parameter: f"<{parameter.name}>")


def test_the_command_line_leaves_users_text_alone(reviews, tmp_path, capsys):
    reviews.stack.save(tmp_path / "layers")
    (tmp_path / "cv=5.csv").write_text("id_column\n1\n2\nsep=\n")
    paths = [str(tmp_path / name) for name in ("layers", "cv=5.csv")]
    assert main(["probe", *paths, "--out", str(tmp_path / "out")]) == 1
    error = capsys.readouterr().err
    assert "cv=5.csv': line 4 has 'sep=' in column 'id_column'" in error
    assert "--na-values 'sep='" in error


def test_any_parameter_is_spelt_as_the_flag_of_its_name_if_the_command_has_one():
    message = parameter("task", "regression") + " or " + parameter("classes")
    spell_here = partial(spell, Namespace(task=None, wordings={}))
    assert message.spelt(spell_here) == "--task 'regression' or classes="


def test_a_warning_points_at_the_callers_line(reviews):
    with pytest.warns(UserWarning, match="at most one observed value") as caught:
        ConceptProbe(C=1).fit(reviews.X, reviews.table.assign(on=1))
    assert caught[0].filename == __file__
