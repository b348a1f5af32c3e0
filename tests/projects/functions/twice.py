import kernelgold as kg


def twice(x):
    return 2 * x + x[:, -1:]


FAMILY = kg.family_of(twice, {"x": "rows width"}, {"y": "rows width"})
