from fedgauge.execution.trial import carry_out, together


def echo(item, stages=1):
    for _ in range(stages):
        (item,) = yield [item]
    return item


def test_nested_plans_each_get_their_own_item():
    plan = together(lambda outer: together(lambda inner: echo((outer, inner)), "ab"), [1, 2])
    assert carry_out(plan, list) == [[(1, "a"), (1, "b")], [(2, "a"), (2, "b")]]


def test_a_plan_starts_as_soon_as_another_makes_room():
    stages = []

    def run(trials):
        stages.append(trials)
        return trials

    assert carry_out(together(lambda n: echo(n, stages=n), [3, 1, 2], 2), run) == [3, 1, 2]
    assert stages == [[3, 1], [3, 2], [3, 2]]
