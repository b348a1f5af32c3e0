"""A wrong call of `kernelgold test` exits 2 and names the cause."""

import pytest

from searching import Folder

KERNEL, REFERENCE, X = "searched.py:right", "searched.py:reference", "x=rows width"


@pytest.mark.parametrize(
    ("kernel", "against", "more", "cause"),
    [
        (KERNEL, REFERENCE, [X, "weight=width"], "the reference does not take the tensor weight"),
        (KERNEL, REFERENCE, [], 'the reference needs x: give its axes, as in x="rows width"'),
        (KERNEL, REFERENCE, ["x=rows", "width"], "'width' is no tensor"),
        (KERNEL, REFERENCE, ["x=M N"], "kernelgold: a field cannot be named 'M': use lower-case"),
        (KERNEL, REFERENCE, [X, "--field", "widht=1..8"], "unknown field 'widht'; did you mean 'width'?"),
        (KERNEL, REFERENCE, [X, "--field", "width=9..8"], "width cannot be at least 9 and at most 8"),
        (KERNEL, REFERENCE, [X, "--field", "width=8.."], "a range has both its ends"),
        (KERNEL, REFERENCE, [X, "--set", "timout=3"], "--set timout: unknown key 'timout'; did you mean"),
        (KERNEL, REFERENCE, [X, "--field", "rows=1..7", "--set", "only={rows: {min: 8}}"], "no case fits"),
        (KERNEL, REFERENCE, [X, "--keep", "."], "is not an empty folder"),
        (KERNEL, REFERENCE, [X, "--trials", "0"], "--trials must be more than 0"),
        (KERNEL, REFERENCE, [X, "--gradients"], "`gradients` needs autograd"),
        (KERNEL, "searched.py:in_pairs", [X, "--field", "width=3,5"], "ValueError at searched.py"),
        (KERNEL, "searched.py:positives", [X], "the shape of out depends on the inputs' values"),
        (KERNEL, "searched.py:refrence", [X], "did you mean 'reference'?"),
        (KERNEL, "atention", [], "did you mean 'attention'?"),
        (KERNEL, "attention", [X], "attention declares its own tensors"),
        ("searched.py:rihgt", REFERENCE, [X], "did you mean 'right'?"),
        ("searched.py:misnamed", REFERENCE, [X], "unknown parameter 'a'"),
        ("absent.py:run", REFERENCE, [X], "the file absent.py does not exist"),
        ("searched.py", REFERENCE, [X], "must be FILE.py:NAME or module:NAME"),
    ],
)
@pytest.mark.slow
def test_it_names_the_cause(tmp_path, kernel, against, more, cause):
    words = ("kernelgold", "test", kernel, "--against", against, *more, "--set", "arrays=numpy")
    assert cause in Folder(tmp_path).call(*words, status=2).output
