import gc

import pytest

from trajlab.garbage import NEW_OBJECTS_PER_SEARCH, rare_collections


def test_a_notebook_gets_its_own_threshold_back_even_after_an_error():
    usual = gc.get_threshold()
    with pytest.raises(ZeroDivisionError), rare_collections():
        assert gc.get_threshold()[0] == NEW_OBJECTS_PER_SEARCH
        raise ZeroDivisionError
    assert gc.get_threshold() == usual
