import numpy as np
import pytest

from tfckpt.display import terminal
from tfckpt.display.sampling import Sample


def test_the_histogram_of_floats_is_numpys():
    values = np.random.default_rng(0).normal(size=1000)
    counts, edges = Sample(np.append(values, [np.nan, np.inf]), True).histogram(20)
    expected = np.histogram(values, 20)
    assert counts == expected[0].tolist()
    np.testing.assert_allclose(edges, expected[1])


@pytest.mark.parametrize(("count", "bins"), [(2, [1, 1]), (48, [1] * 48), (50, [2] * 25)])
def test_evenly_spread_integers_show_no_spikes(count, bins):
    assert Sample(np.arange(count) - 7, True).histogram(48)[0] == bins


@pytest.mark.parametrize("values", [[0, 1.5], [1e6, 1e6 + 0.01], [-1.7e308, 1.7e308]])
def test_each_bar_in_the_terminal_has_its_own_label(values):
    lines = list(terminal.histogram(*Sample(np.array(values), True).histogram(10)))
    assert len({line.split()[0] for line in lines}) == 10
    assert ["#" in line for line in lines] == [True, *[False] * 8, True]
