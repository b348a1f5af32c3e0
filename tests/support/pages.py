"""Ways to find things on the results page."""

from workspaces import TFA


def with_keys(keys):
    return f"tfa/case_float_H_8_S0_20_S1_{keys}"


def listed(page):
    return page.locator(".run").evaluate_all("rows => rows.map(row => row.dataset.run)")


def kernels_listed(page):
    return [run.rpartition("/")[2] for run in listed(page)]


def details_of(page, kernel, target=TFA):
    return page.locator(f'[data-run="{target}/{kernel}"] + .opened')


def opened(page, kernel, target=TFA):
    page.locator(f'[data-run="{target}/{kernel}"] .opener').click()
    return details_of(page, kernel, target)


def fact(details, term):
    return details.locator(f'dt:text-is("{term}") + dd')


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def centres(points):
    return points.evaluate_all(
        "all => all.map(point => point.getBBox()).map(box => [box.x + box.width / 2, box.y + box.height / 2])"
    )


def beyond_the_window(page):
    """What sticks out at either side, if anything."""
    return page.locator("body *").evaluate_all(
        """all => all.filter(node => {
            const { left, right } = node.getBoundingClientRect();
            return left < 0 || right > document.documentElement.clientWidth;
        }).map(node => node.outerHTML.slice(0, 80))"""
    )
